package teardown_test

import (
	"strconv"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/fake"
	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

const fullNode = 250

// fillAndReboot leaves a node with the records and leases of 250 pods, in a
// range that holds 253.
func fillAndReboot(t *testing.T, n *sandbox.Node, network sandbox.Network) []*sandbox.Pod {
	var pods []*sandbox.Pod
	for i := range fullNode {
		pods = append(pods, fixture.Start(t, n, network, "old-"+strconv.Itoa(i)))
	}
	n.Reboot()
	if left := n.Snapshot(); len(left.Only("lease")) != fullNode || len(left.Only("record")) != fullNode {
		t.Fatalf("%d leases and %d records outlived the reboot", len(left.Only("lease")), len(left.Only("record")))
	}
	return pods
}

func TestRebootOfAFullNode(t *testing.T) {
	for name, end := range map[string]func(*sandbox.Node, sandbox.Network, []*sandbox.Pod){
		"with DELs": func(n *sandbox.Node, network sandbox.Network, pods []*sandbox.Pod) {
			for _, pod := range pods {
				pod.NetNS = ""
				n.Must(network.Del(pod))
			}
		},
		"without DELs": func(n *sandbox.Node, _ sandbox.Network, _ []*sandbox.Pod) { reconcile(n) },
	} {
		t.Run(name, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				// Links and rules do not outlive a reboot, so this provider makes only a lease.
				n.InstallReference("host-local")
				n.InstallFake(agent)
				n.Must(fake.Set(agent, fake.Script{Delegate: []byte(`{"type":"host-local","ipam":{"subnet":"10.22.0.0/24"}}`)}))
				n.WriteConf(fixture.ProviderFile, fixture.List("pods", "1.0.0", fixture.Plugin(agent)))
				t.Setenv("PATH", sandbox.BinDir)
				network, before := install(n), n.Snapshot()
				end(n, network, fillAndReboot(t, n, network))
				n.MustBeAsBefore(before)
				wantLedger(t, n, agent)
			})
		})
	}
}

func TestBridgeFreesTheLeasesOfAnEarlierBoot(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		t.Setenv("PATH", sandbox.BinDir) // rules through netlink are quicker
		network := install(n)
		old := fillAndReboot(t, n, network)
		repeated := old[0]
		repeated.NetNS = n.NewNetNS("cni-again")
		n.Must(network.Add(repeated))
		live := []*sandbox.Pod{repeated}
		for i := range 10 {
			live = append(live, fixture.Start(t, n, network, "new-"+strconv.Itoa(i)))
		}
		for _, pod := range old[1:20] {
			pod.NetNS = ""
			n.Must(network.Del(pod))
		}
		reconcile(n)
		for _, pod := range live {
			n.Must(network.Check(pod))
		}
		if left := n.Snapshot().Only("lease", "record", "debt"); len(left) != 2*len(live) {
			t.Errorf("want a lease and a record for each of %d pods, got:\n%s", len(live), left)
		}
	})
}
