package plugin_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// examples show, for each file in conf/, what it is an example of.
var examples = map[string]func(t *testing.T, n *sandbox.Node, network sandbox.Network){
	"default.conflist": func(t *testing.T, n *sandbox.Node, network sandbox.Network) {
		startOnBridge(t, n, network, "early")
		installPTP(n)
		n.WriteConf(fixture.ProviderFile, ptpProvider)
		startOnProvider(t, n, network, "web")
	},
	"never.conflist": func(t *testing.T, n *sandbox.Node, network sandbox.Network) {
		wantRefusal(t, n, network, n.NewPod("web"), codeTryAgain, "fallback.when")
	},
	"bootstrap.conflist": func(t *testing.T, n *sandbox.Node, network sandbox.Network) {
		wantRefusal(t, n, network, n.NewPod("web"), codeTryAgain, "fallback.pods")
		system := n.NewPod("operator")
		system.Namespace = "kube-system"
		n.Must(network.Add(system))
	},
	"dual-stack.conflist": func(t *testing.T, n *sandbox.Node, network sandbox.Network) {
		if pod := startOnBridge(t, n, network, "web"); len(pod.IPs) != 2 {
			t.Errorf("the pod got %v", pod.IPs)
		}
	},
	"ready-file.conflist": func(t *testing.T, n *sandbox.Node, network sandbox.Network) {
		installPTP(n)
		n.WriteConf(fixture.ProviderFile, fixture.List("cbr0", "0.3.1", fixture.PTP))
		startOnBridge(t, n, network, "early")
		n.WriteFile("/run/flannel/subnet.env", "")
		startOnProvider(t, n, network, "web")
	},
	"delegate.conflist": func(t *testing.T, n *sandbox.Node, network sandbox.Network) {
		n.InstallReference("ptp", "host-local", "portmap")
		fixture.Stop(t, network, startOnProvider(t, n, network, "web"))
	},
}

func TestExamples(t *testing.T) {
	paths, err := filepath.Glob("../../conf/*.conflist")
	if err != nil || len(paths) != len(examples) {
		t.Fatalf("each example needs a test, and each test its example; found %v, error %v", paths, err)
	}
	for name, show := range examples {
		t.Run(name, func(t *testing.T) {
			conf, err := os.ReadFile("../../conf/" + name)
			if err != nil {
				t.Fatal(err)
			}
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				n.WriteConf(fixture.BackstopFile, string(conf))
				show(t, n, n.Network(string(conf)))
			})
		})
	}
}
