// Package teardown_test shows that DEL finishes and that nothing leaks, each
// test on a throw-away node.
package teardown_test

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/binaries"
	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

func TestMain(m *testing.M) {
	fixture.Build(binaries.Ctl)
	os.Exit(m.Run())
}

// Settings of Backstop. A test that waits for patience to run out would race
// with the machine's load, so most have none, or more than they outlast.
const (
	impatient = `"teardown":{"patience":"0s"}`
	patient   = `"teardown":{"patience":"1h"}`
	noRetain  = `"teardown":{"patience":"0s","retain":false}`
)

// install writes Backstop's conf, where backstopctl finds it.
func install(n *sandbox.Node, members ...string) sandbox.Network {
	n.WriteConf(fixture.BackstopFile, fixture.Backstop(members...))
	return n.Network(fixture.Backstop(members...))
}

// ctl runs backstopctl. Status 1 reports a problem of the node, and is no failure here.
func ctl(n *sandbox.Node, args ...string) string {
	path, err := binaries.Ctl()
	n.Must(err)
	out, err := exec.Command(path, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && (exit.ExitCode() != 1 || len(out) == 0) {
		err = errors.Join(err, errors.New(string(exit.Stderr)))
	} else if ok {
		err = nil
	}
	n.Must(err)
	return string(out)
}

func reconcile(n *sandbox.Node) string { return ctl(n, "reconcile") }

// listed holds the container IDs that backstopctl status shows.
type listed struct{ attached, owed []string }

func status(n *sandbox.Node) listed {
	var shown struct {
		Attachments, Debts []struct{ ContainerID string }
	}
	n.Must(json.Unmarshal([]byte(ctl(n, "status", "-o", "json")), &shown))
	var ids listed
	for _, attachment := range shown.Attachments {
		ids.attached = append(ids.attached, attachment.ContainerID)
	}
	for _, debt := range shown.Debts {
		ids.owed = append(ids.owed, debt.ContainerID)
	}
	return ids
}

func wantDebts(t *testing.T, n *sandbox.Node, pods ...*sandbox.Pod) {
	t.Helper()
	if got := slices.Sorted(slices.Values(status(n).owed)); !slices.Equal(got, ids(pods)) {
		t.Fatalf("the debts are for %v, want %v", got, ids(pods))
	}
}

func ids(pods []*sandbox.Pod) (ids []string) {
	for _, pod := range pods {
		ids = append(ids, pod.ID)
	}
	slices.Sort(ids)
	return ids
}

func wantLedger(t *testing.T, n *sandbox.Node, plugin string, pods ...*sandbox.Pod) {
	t.Helper()
	if got := fixture.Ledger(n, plugin); !slices.Equal(got, ids(pods)) {
		t.Fatalf("the ledger of %s holds %v, want %v", plugin, got, ids(pods))
	}
}

// validList is the member of GC's input that names the pods to keep.
func validList(pods ...*sandbox.Pod) string {
	valid := []map[string]string{}
	for _, pod := range pods {
		valid = append(valid, map[string]string{"containerID": pod.ID, "ifname": pod.IfName})
	}
	list, _ := json.Marshal(valid) // strings cannot fail
	return `"cni.dev/valid-attachments":` + string(list)
}

// forget is a runtime that loses a pod without a DEL.
func forget(n *sandbox.Node, network sandbox.Network, pod *sandbox.Pod) {
	n.Must(os.Remove(cacheEntry(network, pod)))
	n.Must(pod.Destroy())
}

func cacheEntry(network sandbox.Network, pod *sandbox.Pod) string {
	return sandbox.CacheDir + "/" + network.List.Name + "-" + pod.ID + "-" + pod.IfName
}
