package plugin_test

import (
	"testing"
	"time"

	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

func TestFallbackNever(t *testing.T) {
	eachLayout(t, func(t *testing.T, n layout) {
		network := n.load(ptpProvider, `"fallback":{"when":"never"}`)
		wantRefusal(t, n.Node, network, n.NewPod("early"), codeTryAgain, "ptp", "fallback.when")
		installPTP(n.Node)
		startOnProvider(t, n.Node, network, "web")
	})
}

func TestFallbackBootstrapEndsForGoodOnceAProviderHasServed(t *testing.T) {
	eachLayout(t, func(t *testing.T, n layout) {
		network := n.load(ptpProvider, `"fallback":{"when":"bootstrap","hold":"0s"}`)
		fixture.Stop(t, network, startOnBridge(t, n.Node, network, "early"))
		installPTP(n.Node)
		fixture.Stop(t, network, startOnProvider(t, n.Node, network, "web"))
		n.Uninstall("ptp")
		wantRefusal(t, n.Node, network, n.NewPod("late"), codeTryAgain, "fallback.when")
		n.Reboot()
		wantRefusal(t, n.Node, network, n.NewPod("rebooted"), codeTryAgain, "fallback.when")
	})
}

func TestFallbackChoosesPods(t *testing.T) {
	eachLayout(t, func(t *testing.T, n layout) {
		network := n.load(ptpProvider, `"fallback":{"pods":["default/dns-*","*/operator"],"excludePods":["default/dns-secret?"]}`)
		startOnBridge(t, n.Node, network, "dns-1")
		startOnBridge(t, n.Node, network, "operator")
		wantRefusal(t, n.Node, network, n.NewPod("web"), codeTryAgain, "fallback.pods")
		wantRefusal(t, n.Node, network, n.NewPod("dns-secret1"), codeTryAgain, "fallback.excludePods")
		elsewhere := n.NewPod("dns-1")
		elsewhere.Namespace = "other"
		wantRefusal(t, n.Node, network, elsewhere, codeTryAgain, "fallback.pods")
	})
}

const longHold = `"fallback":{"hold":"1h"}`

func TestHoldLastsWhileTheProvidersPodsRemain(t *testing.T) {
	eachLayout(t, func(t *testing.T, n layout) {
		installPTP(n.Node)
		network := n.load(ptpProvider, longHold)
		pod := startOnProvider(t, n.Node, network, "web")
		n.Uninstall("ptp")
		wantRefusal(t, n.Node, network, n.NewPod("held"), codeTryAgain, "fallback.hold")
		fixture.Stop(t, network, pod)
		startOnBridge(t, n.Node, network, "free")
	})
}

func TestHoldRunsOutAndStartsAfreshForEachAbsence(t *testing.T) {
	const hold = time.Second
	eachLayout(t, func(t *testing.T, n layout) {
		network := n.load(ptpProvider, `"fallback":{"hold":"1s"}`)
		for range 2 {
			installPTP(n.Node)
			startOnProvider(t, n.Node, network, "web")
			n.Uninstall("ptp")
			fixture.WantError(t, network.Add(n.NewPod("held")), codeTryAgain, "fallback.hold")
			time.Sleep(hold + 50*time.Millisecond)
			startOnBridge(t, n.Node, network, "free")
		}
	})
}

func TestHoldAppliesAfterARebootUntilTheProviderHasServedAgain(t *testing.T) {
	eachLayout(t, func(t *testing.T, n layout) {
		network := n.load(ptpProvider, longHold)
		serveAndLeave := func() {
			installPTP(n.Node)
			fixture.Stop(t, network, startOnProvider(t, n.Node, network, "web"))
			n.Uninstall("ptp")
		}
		serveAndLeave()
		n.Reboot()
		wantRefusal(t, n.Node, network, n.NewPod("held"), codeTryAgain, "fallback.hold")
		serveAndLeave()
		startOnBridge(t, n.Node, network, "free")
	})
}

func TestPodsOlderThanBackstopCountAsServedByAProvider(t *testing.T) {
	for key, rule := range map[string]string{
		"fallback.hold": longHold,
		"fallback.when": `"fallback":{"when":"bootstrap","hold":"0s"}`,
	} {
		t.Run(key, func(t *testing.T) {
			eachLayout(t, func(t *testing.T, n layout) {
				installPTP(n.Node)
				fixture.Start(t, n.Node, n.Network(ptpProvider), "old")
				n.Uninstall("ptp")
				wantRefusal(t, n.Node, n.load(ptpProvider, rule), n.NewPod("new"), codeTryAgain, key)
			})
		})
	}
}

// containerd caches a loopback attachment for every pod, also for those on the bridge.
func TestLoopbackAttachmentsDoNotCountAsAProvider(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.InstallReference("loopback")
		pod := n.NewPod("old")
		pod.IfName = "lo"
		n.Must(n.Network(fixture.List("cni-loopback", "0.3.1", fixture.Plugin("loopback"))).Add(pod))
		network := n.Network(fixture.Backstop(`"fallback":{"when":"bootstrap","hold":"1h"}`))
		startOnBridge(t, n, network, "first")
		startOnBridge(t, n, network, "second")
	})
}
