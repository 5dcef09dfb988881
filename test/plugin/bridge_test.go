package plugin_test

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"

	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/need"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

const (
	bridgeName   = "backstop0"
	bothFamilies = `"fallback":{"subnets":["198.18.7.0/24","fd00:7::/64"]}`
)

// eachFilter runs body under each way that a node can filter packets.
func eachFilter(t *testing.T, body func(t *testing.T, n *sandbox.Node)) {
	for _, filter := range []string{"iptables", "iptables with policy DROP", "no iptables"} {
		t.Run(filter, func(t *testing.T) {
			if filter != "no iptables" {
				need.Program(t, "iptables")
			}
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				switch filter {
				case "iptables with policy DROP":
					n.Exec("iptables", "-P", "FORWARD", "DROP")
					n.Exec("ip6tables", "-P", "FORWARD", "DROP")
				case "no iptables":
					t.Setenv("PATH", sandbox.BinDir)
				}
				body(t, n)
			})
		})
	}
}

// ends returns the node's and the outside's address in the family of ip.
func ends(ip netip.Addr) (node, outside string) {
	if ip.Is6() {
		return sandbox.NodeIPv6, sandbox.OutsideIPv6
	}
	return sandbox.NodeIPv4, sandbox.OutsideIPv4
}

func TestBridgeTraffic(t *testing.T) {
	for name, c := range map[string]struct {
		family  sandbox.Family
		setting string
		subnets []string
	}{
		"IPv4": {sandbox.IPv4, "", []string{"198.18.0.0/15"}},
		"IPv6": {sandbox.IPv6, "", []string{"fd00::/8"}},
		"both": {sandbox.DualStack, bothFamilies, []string{"198.18.7.0/24", "fd00:7::/64"}},
	} {
		t.Run(name, func(t *testing.T) {
			eachFilter(t, func(t *testing.T, n *sandbox.Node) {
				outside, network := n.Outside(c.family), n.Network(fixture.Backstop(c.setting))
				client, server := fixture.Start(t, n, network, "client"), fixture.Start(t, n, network, "server")
				for _, in := range []sandbox.NetNS{server.NetNS, sandbox.Host, outside} {
					fixture.Serve(t, in)
				}
				if !slices.EqualFunc(server.IPs, c.subnets, func(ip netip.Addr, s string) bool { return netip.MustParsePrefix(s).Contains(ip) }) {
					t.Fatalf("the pod got %v, want addresses in %v", server.IPs, c.subnets)
				}
				for i, ip := range server.IPs {
					wantBridgeTraffic(t, outside, client.NetNS, client.IPs[i], ip)
				}
			})
		})
	}
}

func wantBridgeTraffic(t *testing.T, outside, client sandbox.NetNS, clientIP, serverIP netip.Addr) {
	nodeIP, outsideIP := ends(serverIP)
	for to, want := range map[string]string{serverIP.String(): clientIP.String(), nodeIP: clientIP.String(), outsideIP: nodeIP} {
		if seen := fixture.MustConnect(t, client, to, fixture.Port); seen != want {
			t.Errorf("%s saw the pod as %s, want %s", to, seen, want)
		}
	}
	fixture.MustConnect(t, sandbox.Host, serverIP.String(), fixture.Port)
	fixture.MustConnect(t, outside, nodeIP, fixture.Port)
	if _, err := outside.Connect(serverIP.String(), fixture.Port, 500*time.Millisecond); err == nil {
		t.Errorf("the outside opened a connection to the pod at %s", serverIP)
	}
}

func TestBridgePodsReachServicesTheirOwnToo(t *testing.T) {
	iptables := need.Program(t, "iptables")
	eachFilter(t, func(t *testing.T, n *sandbox.Node) {
		const service = "10.96.0.10"
		outside, network := n.Outside(sandbox.IPv4), n.Network(fixture.Backstop())
		client, server := fixture.Start(t, n, network, "client"), fixture.Start(t, n, network, "server")
		fixture.Serve(t, server.NetNS)
		n.Exec(iptables, "-t", "nat", "-A", "PREROUTING", "-d", service, "-j", "DNAT", "--to-destination", server.IPs[0].String())
		for _, from := range []sandbox.NetNS{client.NetNS, server.NetNS, outside} {
			fixture.MustConnect(t, from, service, fixture.Port)
		}
	})
}

func TestBridgeRulesArePerSubnetAndComeBackAfterAFlush(t *testing.T) {
	eachFilter(t, func(t *testing.T, n *sandbox.Node) {
		outside, network := n.Outside(sandbox.IPv4), n.Network(fixture.Backstop())
		fixture.Serve(t, outside)
		first := startOnBridge(t, n, network, "first")
		rules := n.Snapshot().Only("rule")
		startOnBridge(t, n, network, "second")
		n.Must(n.Snapshot().Only("rule").Differs(rules))

		n.FlushRules()
		startOnBridge(t, n, network, "third")
		n.Must(n.Snapshot().Only("rule").Differs(rules))
		if seen := fixture.MustConnect(t, first.NetNS, sandbox.OutsideIPv4, fixture.Port); seen != sandbox.NodeIPv4 {
			t.Errorf("the outside saw the pod as %s", seen)
		}
	})
}

func TestBridgeGoesWithItsLastPod(t *testing.T) {
	eachFilter(t, func(t *testing.T, n *sandbox.Node) {
		n.Outside(sandbox.DualStack)
		network, before := n.Network(fixture.Backstop(bothFamilies)), n.Snapshot()
		fixture.Stop(t, network, startOnBridge(t, n, network, "only"))
		n.MustBeAsBefore(before)
		early := startOnBridge(t, n, network, "early")
		installPTP(n)
		n.WriteConf(fixture.ProviderFile, ptpProvider)
		fixture.Stop(t, network, startOnProvider(t, n, network, "web"))
		n.Must(network.Check(early))
		fixture.Stop(t, network, early)
		n.MustBeAsBefore(before)
	})
}

func TestBridgeSettings(t *testing.T) {
	eachFilter(t, func(t *testing.T, n *sandbox.Node) {
		outside := n.Outside(sandbox.IPv4)
		fixture.Serve(t, outside)
		pod := startOnBridge(t, n, n.Network(fixture.Backstop(`"fallback":{"bridge":"spare0","mtu":1300,"ipMasq":false}`)), "web")
		if !sandbox.Host.HasLink("spare0") || sandbox.Host.HasLink(bridgeName) || linkIn(n, pod.NetNS, "eth0").Attrs().MTU != 1300 {
			t.Errorf("want spare0 and MTU 1300, got MTU %d and:\n%s", linkIn(n, pod.NetNS, "eth0").Attrs().MTU, n.Snapshot().Only("link"))
		}
		if seen := fixture.MustConnect(t, pod.NetNS, sandbox.OutsideIPv4, fixture.Port); seen != pod.IPs[0].String() {
			t.Errorf("the pod was masqueraded as %s", seen)
		}
	})
}

func linkIn(n *sandbox.Node, in sandbox.NetNS, name string) (link netlink.Link) {
	n.Must(in.Do(func() (err error) {
		link, err = netlink.LinkByName(name)
		return err
	}))
	return link
}

func TestBridgeTakesTheMTUOfTheDefaultRoute(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.Outside(sandbox.IPv4)
		n.Must(netlink.LinkSetMTU(linkIn(n, sandbox.Host, sandbox.Uplink), 1410))
		pod := startOnBridge(t, n, n.Network(fixture.Backstop()), "web")
		if mtu := linkIn(n, pod.NetNS, "eth0").Attrs().MTU; mtu != 1410 {
			t.Errorf("the pod's MTU is %d", mtu)
		}
	})
}

func TestDefaultSubnetIsRememberedAndClearOfRoutes(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.Outside(sandbox.IPv4)
		network, uplink := n.Network(fixture.Backstop()), linkIn(n, sandbox.Host, sandbox.Uplink)
		subnetAfterReboot := func() netip.Prefix {
			n.Reboot()
			return netip.PrefixFrom(startOnBridge(t, n, network, "web").IPs[0], 24).Masked()
		}
		first := subnetAfterReboot()

		n.Must(os.RemoveAll("/var/lib/cni"))
		_, taken, err := net.ParseCIDR(first.String())
		n.Must(err)
		route := &netlink.Route{LinkIndex: uplink.Attrs().Index, Dst: taken, Priority: 9}
		n.Must(netlink.RouteAdd(route))
		second := subnetAfterReboot()
		if second == first {
			t.Errorf("the bridge took %s, which is routed elsewhere", first)
		}

		n.Must(netlink.RouteDel(route))
		if third := subnetAfterReboot(); third != second {
			t.Errorf("the subnet went from %s to %s", second, third)
		}
	})
}

func TestFallbackConflistWorksUnderTheReferencePlugins(t *testing.T) {
	need.Program(t, "iptables")
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.Outside(sandbox.DualStack)
		ours := startOnBridge(t, n, n.Network(fixture.Backstop(bothFamilies)), "ours")
		fixture.Serve(t, ours.NetNS)
		n.InstallReference("bridge", "host-local", "portmap", "bandwidth")
		reference, leases := n.Network(n.ReadFile(sandbox.StateDir+"/fallback.conflist")), n.Leases()
		theirs := startOnBridge(t, n, reference, "theirs")
		for i, ip := range ours.IPs {
			if seen := fixture.MustConnect(t, theirs.NetNS, ip.String(), fixture.Port); seen != theirs.IPs[i].String() || ip == theirs.IPs[i] {
				t.Errorf("%s saw the reference plugins' pod, %s, as %s", ip, theirs.IPs[i], seen)
			}
		}
		fixture.Stop(t, reference, theirs)
		n.Must(n.Leases().Differs(leases))
	})
}

func TestBridgeRefusesWhatItCannotGive(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		network := n.Network(fixture.Backstop(`"fallback":{"subnets":["198.18.7.0/30"]}`))
		wantRefusal(t, n, network, n.NewPod("port").WithHostPort(hostPort, fixture.Port), codeTryAgain, "portmap")
		wantRefusal(t, n, network, n.NewPod("limit").WithBandwidth(bitRate), codeTryAgain, "bandwidth")
		only := startOnBridge(t, n, network, "only")
		wantRefusal(t, n, network, n.NewPod("one-too-many"), codeTryAgain, "fallback.subnets")
		fixture.Stop(t, network, only)
		startOnBridge(t, n, network, "next")
	})
}

func TestPodsThatStartTogetherGetTheirOwnAddresses(t *testing.T) {
	eachFilter(t, func(t *testing.T, n *sandbox.Node) {
		network := n.Network(fixture.Backstop())
		var pods []*sandbox.Pod
		for i := range 16 {
			pods = append(pods, n.NewPod("web-"+strconv.Itoa(i)))
		}
		together := func(call func(*sandbox.Pod) error) {
			var group errgroup.Group
			for _, pod := range pods {
				group.Go(func() error { return call(pod) })
			}
			n.Must(group.Wait())
		}
		together(network.Add)
		together(network.Check)
		addresses := map[netip.Addr]bool{}
		for _, pod := range pods {
			addresses[pod.IPs[0]] = true
		}
		if len(addresses) != len(pods) {
			t.Errorf("%d pods share %d addresses", len(pods), len(addresses))
		}
		rules := n.Snapshot().Only("rule")
		together(network.Del)
		n.Must(n.Snapshot().Only("lease", "record").Differs(nil))

		n.Reboot()
		startOnBridge(t, n, network, "alone")
		n.Must(rules.Differs(n.Snapshot().Only("rule")))
	})
}
