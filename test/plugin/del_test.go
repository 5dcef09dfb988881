package plugin_test

import (
	"testing"

	"github.com/cni-backstop/backstop/test/internal/fake"
	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/need"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

func TestDelReachesTheProviderThatDidTheAdd(t *testing.T) {
	for name, load := range runtimes {
		for change, apply := range map[string]func(*sandbox.Node){
			"replaced": func(n *sandbox.Node) { n.WriteConf(fixture.ProviderFile, fakeProvider) },
			"removed":  func(n *sandbox.Node) { n.RemoveConf(fixture.ProviderFile) },
			"broken":   func(n *sandbox.Node) { n.WriteConf(fixture.ProviderFile, "{") },
			"uninstalled": func(n *sandbox.Node) {
				n.RemoveConf(fixture.ProviderFile)
				n.Uninstall("bridge", "host-local", "portmap")
			},
		} {
			t.Run(name+"/"+change, func(t *testing.T) {
				need.Program(t, "iptables")
				fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
					n.InstallReference("bridge", "host-local", "portmap")
					n.InstallFake("provider")
					provider := fixture.List("old", "1.0.0", fixture.Bridge("iptables", `"subnet":"10.22.0.0/24"`), fixture.Portmap)
					// This pod makes the bridge and the chains that all pods share.
					n.Must(n.Network(provider).Add(n.NewPod("other").WithHostPort(9090, fixture.Port)))
					layout{Node: n}.load(provider)
					r, pod, before := load(n), n.NewPod("web"), n.Snapshot()
					n.Must(r.Add(pod))
					apply(n)
					n.Must(r.Del(pod))
					n.MustBeAsBefore(before)
					if calls := fixture.Calls(n, "DEL"); len(calls) > 0 {
						t.Errorf("today's provider got %s", calls[0].Stdin)
					}
				})
			})
		}
	}
}

func TestDelFollowsTheRecordAfterTheDelegateChanged(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		installPTP(n)
		before := n.Snapshot()
		pod := startOnProvider(t, n, n.Network(fixture.Backstop(`"delegate":`+ptpProvider)), "web")
		n.Must(n.Network(fixture.Backstop(`"delegate":` + fakeProvider)).Del(pod))
		n.MustBeAsBefore(before)
	})
}

func TestRepeatedDelSucceedsWithoutTheProvider(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.InstallFake("provider")
		network := layout{Node: n}.load(fakeProvider)
		pod := fixture.Start(t, n, network, "web")
		for range 3 {
			n.Must(network.Del(pod))
		}
		onlyCall(t, n, "DEL")
	})
}

func TestDelOfAnUnknownPodGuessesTodaysProviderAndOwesNothing(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		network, before := n.Network(fixture.Backstop(`"teardown":{"patience":"0s"}`)), n.Snapshot()
		n.Must(network.Del(n.NewPod("no-conf")))
		n.WriteConf(fixture.ProviderFile, fakeProvider)
		n.Must(network.Del(n.NewPod("no-binary")))
		n.InstallFake("provider")
		n.Must(network.Del(n.NewPod("guessed")))
		onlyCall(t, n, "DEL")
		n.Must(fake.Set("provider", fixture.Failing(fixture.AgentDown, "DEL")))
		n.Must(network.Del(n.NewPod("failing")))
		n.MustBeAsBefore(before)
	})
}

func TestDelTouchesOnlyItsOwnInterface(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		installPTP(n)
		first := n.Network(fixture.Backstop(`"delegate":` + ptpProvider))
		second := n.Network(fixture.List("extra", "1.1.0", fixture.Entry(
			`"delegate":{"type":"ptp","ipam":{"type":"host-local","subnet":"10.23.0.0/24"}}`, `"teardown":{"retain":false}`)))
		pod := startOnProvider(t, n, first, "web")
		before, extra := n.Snapshot(), *pod
		extra.IfName = "net1"
		n.Must(second.Add(&extra))
		n.Must(second.Del(&extra))
		n.MustBeAsBefore(before)
		n.Must(first.Check(pod))
	})
}
