package plugin_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/cni-backstop/backstop/test/internal/fake"
	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

func TestAutoReadyFileTakesTheSignFromTheProfile(t *testing.T) {
	for plugin, comeUp := range map[string]func(*testing.T, *sandbox.Node){
		"flannel": func(_ *testing.T, n *sandbox.Node) { n.WriteFile("/run/flannel/subnet.env", "") },
		"antrea":  func(t *testing.T, n *sandbox.Node) { fixture.Listen(t, n, "/var/run/antrea/cni.sock") },
	} {
		t.Run(plugin, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				installPTP(n)
				n.InstallFake(plugin)
				n.Must(fake.Set(plugin, fake.Script{Delegate: []byte(fixture.PTP)}))
				network := layout{Node: n}.load(fixture.List("pods", "1.0.0", fixture.Plugin(plugin)), `"readyFile":"auto"`)
				startOnBridge(t, n, network, "early")
				comeUp(t, n)
				startOnProvider(t, n, network, "web")
			})
		})
	}
}

func TestASlowStatusIsAnsweredFromTheLastResult(t *testing.T) {
	fixture.Run(t, func(_ *testing.T, n *sandbox.Node) {
		n.InstallFake("provider")
		network := layout{Node: n}.load(fixture.List("pods", "1.1.0", fixture.Plugin("provider")))
		n.Must(network.Status())
		n.Must(fake.Set("provider", fixture.Failing(fake.Fault{Sleep: fake.Forever}, "STATUS")))
		n.Must(errors.Join(network.Status(), network.Status()))
	})
}

func TestCheckAsksTheKernelWhileABinaryIsAway(t *testing.T) {
	for _, binary := range []string{"ptp", "host-local"} {
		t.Run(binary, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				installPTP(n)
				network := layout{Node: n}.load(ptpProvider)
				pod := startOnProvider(t, n, network, "web")
				n.Uninstall(binary)
				n.Must(network.Check(pod))
				n.Must(pod.Do(func() error { return flushAddresses(pod.IfName) }))
				fixture.WantError(t, network.Check(pod), 999)
			})
		})
	}
}

func TestAMigrationOnOneRangeGivesNoAddressTwice(t *testing.T) {
	for _, older := range []bool{false, true} {
		t.Run(map[bool]string{false: "recorded", true: "older than Backstop"}[older], func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				n.InstallReference("bridge", "ptp", "host-local")
				old := fixture.List("old", "1.0.0", `{"type":"bridge","isGateway":true,"ipam":{"type":"host-local","subnet":"10.22.0.0/24"}}`)
				network := layout{Node: n}.load(old)
				first := network
				if older {
					first = n.Network(old)
				}
				pods := []*sandbox.Pod{fixture.Start(t, n, first, "a"), fixture.Start(t, n, first, "b")}
				n.WriteConf(fixture.ProviderFile, ptpProvider)
				pods = append(pods, fixture.Start(t, n, network, "c"))
				if slices.ContainsFunc(pods[:2], func(p *sandbox.Pod) bool { return p.IPs[0] == pods[2].IPs[0] }) || len(n.Leases()) != len(pods) {
					t.Errorf("the new pod has %v, and the leases are:\n%s", pods[2].IPs, n.Leases())
				}
				for _, pod := range pods {
					_, err := sandbox.Host.Ping(pod.IPs[0])
					n.Must(err)
				}

				n.InstallReference("static")
				n.WriteConf(fixture.ProviderFile, fixture.List("fixed", "1.0.0",
					`{"type":"ptp","ipam":{"type":"static","addresses":[{"address":"10.22.0.2/24","gateway":"10.22.0.1"}]}}`))
				wantRefusal(t, n, network, n.NewPod("d"), codeTryAgain, "default/a", "handover --all")
			})
		})
	}
}

// Whether or not its conf shows it, the wrapper calls Backstop for the pod's first interface.
func TestPodsGoThroughAProviderThatHasAdoptedBackstop(t *testing.T) {
	for name, keys := range map[string]string{"shown": `"delegates":[` + fixture.Backstop() + `]`, "hidden": ""} {
		t.Run(name, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				installPTP(n)
				network, before := layout{Node: n}.load(ptpProvider), n.Snapshot()
				old := startOnProvider(t, n, network, "old")
				n.InstallFake("wrapper")
				n.Must(fake.Set("wrapper", fake.Script{Delegate: []byte(fixture.Plugin("backstop"))}))
				n.WriteConf("00-wrapper.conflist", fixture.List("wrapper", "1.0.0", fixture.Plugin("wrapper", keys)))

				first, second := startOnProvider(t, n, network, "first"), startOnProvider(t, n, network, "second")
				if held := fixture.Ledger(n, "wrapper"); len(held) != 2 {
					t.Fatalf("the wrapper has served %v", held)
				}
				n.Must(errors.Join(network.Check(first), network.Status()))
				fixture.Stop(t, network, first)

				// Teardown stays protected when both are uninstalled.
				n.Uninstall("wrapper", "ptp", "host-local")
				n.RemoveConf("00-wrapper.conflist")
				n.RemoveConf(fixture.ProviderFile)
				fixture.Stop(t, network, second)
				fixture.Stop(t, network, old)
				n.MustBeAsBefore(before)
				if held := fixture.Ledger(n, "wrapper"); len(held) > 0 {
					t.Errorf("the wrapper still holds %v", held)
				}
			})
		})
	}
}

func TestAWrapperThatTheRuntimeCallsFirstRunsOnce(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		installPTP(n)
		n.InstallFake("multus")
		n.Must(fake.Set("multus", fake.Script{Delegate: []byte(fixture.Plugin("backstop"))}))
		conf := fixture.List("multus", "1.0.0", fixture.Plugin("multus", `"delegates":[`+fixture.Backstop()+`]`))
		n.WriteConf("00-multus.conflist", conf)
		n.WriteConf(fixture.ProviderFile, ptpProvider)
		network, before := n.Network(conf), n.Snapshot()
		pod := startOnProvider(t, n, network, "web")
		onlyCall(t, n, "ADD")
		fixture.Stop(t, network, pod)
		n.MustBeAsBefore(before)
	})
}

func flushAddresses(name string) error {
	link, err := netlink.LinkByName(name)
	addrs, _ := netlink.AddrList(link, netlink.FAMILY_V4)
	for _, addr := range addrs {
		err = errors.Join(err, netlink.AddrDel(link, &addr))
	}
	return err
}
