package sandbox_test

import (
	"net/netip"
	"os"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/binaries"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// Every leak check rests on the snapshot, so it must see what a pod leaves.
func TestSnapshotSeesAPodAndRebootKeepsOnlyItsLease(t *testing.T) {
	if _, err := binaries.Reference(); err != nil {
		t.Fatal(err)
	}
	sandbox.Run(t, func(t *testing.T, n *sandbox.Node) {
		if confs, err := os.ReadDir(sandbox.ConfDir); err != nil || len(confs) > 0 {
			t.Fatalf("a fresh node has confs %v, error %v", confs, err)
		}
		outside := n.Outside(sandbox.DualStack)
		_, err := outside.Ping(netip.MustParseAddr(sandbox.NodeIPv6))
		n.Must(err)
		before, boot := n.Snapshot(), n.ReadFile("/proc/sys/kernel/random/boot_id")

		n.InstallReference("ptp", "host-local")
		pod := n.NewPod("web")
		n.Must(n.Network(`{"cniVersion":"1.0.0","name":"n","type":"ptp","ipam":{"type":"host-local","subnet":"10.9.0.0/24"}}`).Add(pod))
		_, err = sandbox.Host.Ping(pod.IPs[0])
		n.Must(err)
		if left := n.Snapshot().Minus(before); len(left.Only("link")) != 1 || len(left.Only("lease")) != 1 {
			t.Errorf("want a link and a lease, got:\n%s", left)
		}

		n.Reboot()
		if left := n.Snapshot().Minus(before); len(left) != 1 || len(left.Only("lease")) != 1 {
			t.Errorf("want only a lease, got:\n%s", left)
		}
		if n.ReadFile("/proc/sys/kernel/random/boot_id") == boot {
			t.Error("the boot ID did not change")
		}
	})
}
