// Package load_test runs many pods at once.
package load_test

import (
	"fmt"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/cni-backstop/backstop/test/internal/binaries"
	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

func TestMain(m *testing.M) {
	fixture.Build(binaries.Ctl)
	os.Exit(m.Run())
}

func atOnce(pods []*sandbox.Pod, call func(*sandbox.Pod) error) error {
	var group errgroup.Group
	for _, pod := range pods {
		group.Go(func() error { return call(pod) })
	}
	return group.Wait()
}

func TestFillTheBridgeAtOnce(t *testing.T) {
	const capacity = 253 // A /24, less its own address, the gateway and the broadcast address.
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		network := n.Network(fixture.Backstop())
		pods := make([]*sandbox.Pod, capacity)
		for i := range pods {
			pods[i] = n.NewPod(fmt.Sprint("web", i))
		}
		n.Must(atOnce(pods, network.Add))
		addrs := map[netip.Addr]bool{}
		for _, pod := range pods {
			addrs[pod.IPs[0]] = true
		}
		if len(addrs) != capacity {
			t.Fatalf("%d pods got %d addresses", capacity, len(addrs))
		}

		extra := n.NewPod("extra")
		fixture.WantError(t, network.Add(extra), 11, "full", "fallback.subnets")
		n.Must(network.Del(extra))
		fixture.Stop(t, network, pods[7])
		n.Must(network.Add(extra))
		if extra.IPs[0] != pods[7].IPs[0] {
			t.Errorf("the pod got %v, and only %v was free", extra.IPs, pods[7].IPs)
		}
		_, err := pods[0].Ping(extra.IPs[0])
		n.Must(err)

		pods[7] = extra
		n.Must(atOnce(pods, network.Del))
		if left := n.Snapshot().Only("lease", "record", "debt"); len(left) > 0 {
			t.Errorf("left:\n%s", left)
		}
	})
}
