package cli

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

const ownConf = sandbox.ConfDir + "/00-backstop.conflist"

// newerPlugin returns a build of the plugin that differs from the first.
func newerPlugin(t *testing.T, n *sandbox.Node) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "backstop")
	n.WriteFile(path, n.ReadFile(plugin)+"newer")
	return path
}

func TestUpgradeUnderAStreamOfPods(t *testing.T) {
	onNode(t, func(t *testing.T, n *sandbox.Node) {
		const upgrades, workers = 12, 3
		n.InstallReference("ptp", "host-local")
		n.WriteConf("10-real.conflist", providerConf("real", "ptp", "10.1.0.0/24"))
		n.Exec(ctl, "install")
		before := n.Snapshot()

		var lifetimes atomic.Int64
		var done atomic.Bool
		stream, failed := errgroup.WithContext(t.Context())
		for i := range workers {
			pod := n.NewPod("pod" + strconv.Itoa(i))
			stream.Go(func() error {
				for !done.Load() {
					if err := lifetime(pod); err != nil {
						return err
					}
					lifetimes.Add(1)
				}
				return nil
			})
		}
		builds := []string{newerPlugin(t, n), plugin}
		for i := range upgrades {
			// Two at once, as when a DaemonSet and a package both upgrade.
			args := []string{"install", "--plugin", builds[i%2], "--fallback-hold", fmt.Sprintf("%ds", i)}
			rival := exec.Command(ctl, args...)
			n.Must(rival.Start())
			n.Exec(ctl, args...)
			n.Must(rival.Wait())
			if n.ReadFile(sandbox.BinDir+"/backstop") != n.ReadFile(builds[i%2]) {
				t.Fatalf("upgrade %d left the old binary", i)
			}
			for seen := lifetimes.Load(); lifetimes.Load() == seen && failed.Err() == nil; {
				time.Sleep(time.Millisecond)
			}
		}
		done.Store(true)
		n.Must(stream.Wait())
		n.MustBeAsBefore(before)
	})
}

// lifetime loads the conf and calls loopback each time, as containerd would.
func lifetime(pod *sandbox.Pod) error {
	conf, err := os.ReadFile(ownConf)
	if err != nil {
		return err
	}
	for _, conf := range [][]byte{[]byte(`{"cniVersion": "0.3.1", "name": "cni-loopback", "type": "loopback"}`), conf} {
		network, err := sandbox.ParseNetwork(conf)
		if err == nil {
			err = network.Add(pod)
		}
		if err == nil {
			err = network.Del(pod)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
