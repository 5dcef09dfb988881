package plugin_test

import (
	"net"
	"os"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/cni-backstop/backstop/test/internal/fake"
	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

func TestCheckFollowsTheRecord(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.InstallFake("provider")
		n.Must(fake.Set("provider", fixture.Failing(fake.Fault{Code: 104, Message: "drifted"}, "CHECK")))
		network := layout{Node: n}.load(fakeProvider)
		checked := fixture.Start(t, n, network, "checked")
		n.WriteConf(fixture.ProviderFile, `{"disableCheck":true,`+fakeProvider[1:])
		unchecked := fixture.Start(t, n, network, "unchecked")
		n.RemoveConf(fixture.ProviderFile)

		fixture.WantError(t, network.Check(checked), 104, "drifted")
		n.Must(network.Check(unchecked))
	})
}

func TestCheckOnTheBridgeFindsDamage(t *testing.T) {
	inPod := func(change func(eth0 netlink.Link) error) func(*sandbox.Node, *sandbox.Pod) error {
		return func(n *sandbox.Node, pod *sandbox.Pod) error {
			eth0 := linkIn(n, pod.NetNS, "eth0")
			return pod.Do(func() error { return change(eth0) })
		}
	}
	for name, damage := range map[string]func(*sandbox.Node, *sandbox.Pod) error{
		"link": inPod(netlink.LinkDel),
		"address": inPod(func(eth0 netlink.Link) error {
			return netlink.AddrDel(eth0, &netlink.Addr{IPNet: &net.IPNet{IP: net.IPv4(198, 18, 7, 2), Mask: net.CIDRMask(24, 32)}})
		}),
		"route": inPod(func(eth0 netlink.Link) error {
			return netlink.RouteDel(&netlink.Route{LinkIndex: eth0.Attrs().Index, Gw: net.IPv4(198, 18, 7, 1)})
		}),
		"lease": func(n *sandbox.Node, _ *sandbox.Pod) error { return os.Remove(strings.Fields(n.Leases()[0])[1]) },
	} {
		t.Run(name, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				network := n.Network(fixture.Backstop(`"fallback":{"subnets":["198.18.7.0/24"]}`))
				pod := startOnBridge(t, n, network, "web")
				n.Must(network.Check(pod))
				n.Must(damage(n, pod))
				if network.Check(pod) == nil {
					t.Errorf("CHECK passed without the %s", name)
				}
				fixture.Stop(t, network, pod)
			})
		})
	}
}

func TestStatusSaysWhetherAnAddCouldBeServed(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		network, never := n.Network(fixture.Backstop()), n.Network(fixture.Backstop(`"fallback":{"when":"never"}`))
		n.Must(network.Status())
		n.Must(n.Network(fixture.Backstop(`"fallback":{"pods":["kube-system/*"]}`)).Status())
		fixture.WantError(t, never.Status(), codeUnavailable, "fallback.when")

		n.InstallFake("provider")
		n.WriteConf(fixture.ProviderFile, "{")
		fixture.WantError(t, network.Status(), codeUnavailable, fixture.ProviderFile)
		n.WriteConf(fixture.ProviderFile, fixture.List("pods", "1.0.0", fixture.Plugin("provider"), fixture.Portmap))
		fixture.WantError(t, network.Status(), codeUnavailable, "portmap")
		n.WriteConf(fixture.ProviderFile, fakeProvider)
		n.Must(never.Status())
		if len(fixture.Calls(n, "STATUS")) > 0 {
			t.Error("a 1.0.0 provider got STATUS")
		}
	})
}

func TestStatusIsForwardedWithADeadline(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.InstallFake("provider")
		network := layout{Node: n}.load(fixture.List("pods", "1.1.0", fixture.Plugin("provider")))
		n.Must(network.Status())
		onlyCall(t, n, "STATUS")
		n.Must(fake.Set("provider", fixture.Failing(fake.Fault{Code: codeUnavailable, Message: "no addresses"}, "STATUS")))
		fixture.WantError(t, network.Status(), codeUnavailable, "no addresses")
		n.Must(fake.Set("provider", fixture.Failing(fake.Fault{Child: true, Sleep: fake.Forever}, "STATUS")))
		fixture.WantError(t, network.Status(), codeUnavailable)
		n.Eventually(func() error { return n.Snapshot().Only("process").Differs(nil) })
	})
}

func TestPluginNamedLoopbackActsAsIt(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.InstallAs(sandbox.BinDir+"/backstop", "loopback")
		network, pod := n.Network(fixture.List("cni-loopback", "0.3.1", fixture.Plugin("loopback"))), n.NewPod("web")
		pod.IfName = "lo"
		lo := linkIn(n, pod.NetNS, "lo")
		n.Must(pod.Do(func() error { return netlink.LinkSetDown(lo) }))
		n.Must(network.Add(pod))
		if linkIn(n, pod.NetNS, "lo").Attrs().Flags&net.FlagUp == 0 || len(pod.IPs) == 0 || !pod.IPs[0].IsLoopback() {
			t.Errorf("lo is down, or the result has %v", pod.IPs)
		}
		fixture.Stop(t, network, pod)
		n.Must(network.Del(pod))
	})
}
