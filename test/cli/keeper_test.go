package cli

import (
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/cni-backstop/backstop/pkg/install"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

const (
	ownBinary = sandbox.BinDir + "/backstop"
	loopback  = sandbox.BinDir + "/loopback"
)

func keep(t *testing.T, n *sandbox.Node) *install.Keeper {
	t.Helper()
	n.Exec(ctl, "install")
	layout, err := install.Locate(install.Hints{})
	n.Must(err)
	keeper, err := install.Keep(layout)
	n.Must(err)
	t.Cleanup(keeper.Close)
	return keeper
}

func TestKeeperRestoresTheLatestFiles(t *testing.T) {
	onNode(t, func(t *testing.T, n *sandbox.Node) {
		keeper, newer := keep(t, n), newerPlugin(t, n)
		n.Exec(ctl, "install", "--plugin", newer, "--fallback-when", "never")
		conf := n.ReadFile(ownConf)
		if missing := keeper.Missing(); len(missing) > 0 {
			t.Fatalf("%q are said to be missing", missing)
		}
		n.Must(errors.Join(os.RemoveAll("/opt/cni"), os.RemoveAll("/etc/cni")))
		changes, err := keeper.Restore()
		n.Must(err)
		want := []install.Change{{Action: install.Create, Path: ownBinary}, {Action: install.Create, Path: loopback}, {Action: install.Create, Path: ownConf}}
		if !slices.Equal(changes, want) || n.ReadFile(ownConf) != conf || n.ReadFile(ownBinary) != n.ReadFile(newer) {
			t.Errorf("restored %v, want the upgraded %v", changes, want)
		}
	})
}

func TestKeeperRestoresNoBinaryThatWasOverwritten(t *testing.T) {
	onNode(t, func(t *testing.T, n *sandbox.Node) {
		keeper := keep(t, n)
		n.WriteFile(ownBinary, "garbage")
		n.Must(errors.Join(os.Remove(ownBinary), os.Remove(ownConf)))
		if changes, err := keeper.Restore(); err == nil || exists(ownConf) {
			t.Errorf("restored %v, %v; want an error and no conf", changes, err)
		}
	})
}

func TestKeeperRespectsAnUninstall(t *testing.T) {
	onNode(t, func(t *testing.T, n *sandbox.Node) {
		keeper := keep(t, n)
		n.Exec(ctl, "install", "--state-dir", "/var/lib/moved")
		keeper.Missing()
		n.Outside(sandbox.IPv4)
		n.Must(n.Network(n.ReadFile(ownConf)).Add(n.NewPod("keeps-the-state")))
		n.Exec(ctl, "uninstall", "--force")
		if _, err := keeper.Restore(); !errors.Is(err, install.ErrNotInstalled) || exists(ownConf) {
			t.Fatalf("after an uninstall Restore gives %v", err)
		}
		n.Exec(ctl, "install")
		keeper.Missing()
		n.Must(os.Remove(ownConf))
		if _, err := keeper.Restore(); err != nil || !exists(ownConf) {
			t.Errorf("after a new install Restore gives %v", err)
		}
	})
}

func TestKeeperFollowsAMoveToThePrivateLayout(t *testing.T) {
	onNode(t, func(t *testing.T, n *sandbox.Node) {
		keeper := keep(t, n)
		n.WriteFile("/etc/crio/crio.conf", "[crio.network]\nnetwork_dir = '/etc/cni/backstop.d'")
		n.Exec(ctl, "install")
		if changes, err := keeper.Restore(); err != nil || len(changes) > 0 || exists(ownConf) {
			t.Errorf("after the move Restore gives %v, %v", changes, err)
		}
	})
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
