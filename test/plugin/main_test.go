// Package plugin_test drives the built plugin as runtimes do, each test on a
// throw-away node.
package plugin_test

import (
	"os"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// CNI error codes.
const (
	codeEnvironment   = 4
	codeIO            = 5
	codeDecoding      = 6
	codeInvalidConfig = 7
	codeTryAgain      = 11
	codeUnavailable   = 50
)

func TestMain(m *testing.M) {
	fixture.Build()
	os.Exit(m.Run())
}

// fakeProvider is served by a fake that is installed as "provider".
var fakeProvider = fixture.List("pods", "1.0.0", fixture.Plugin("provider"))

// layout is one way to put Backstop in front of a provider.
type layout struct {
	*sandbox.Node
	inline, chained bool
}

// eachLayout runs body with a discovered provider and an inline one, each with
// and without a plugin after Backstop.
func eachLayout(t *testing.T, body func(t *testing.T, n layout)) {
	for name, l := range map[string]layout{
		"discovered":         {},
		"inline":             {inline: true},
		"discovered+chained": {chained: true},
		"inline+chained":     {inline: true, chained: true},
	} {
		t.Run(name, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				l.Node = n
				body(t, l)
			})
		})
	}
}

// load sets up the provider's conf, and returns the network that the runtime calls.
func (l layout) load(provider string, members ...string) sandbox.Network {
	if l.inline {
		members = append(members, `"delegate":`+provider)
	} else {
		l.WriteConf(fixture.ProviderFile, provider)
	}
	plugins := []string{fixture.Entry(members...)}
	if l.chained {
		// It fails without a prevResult, and its answer becomes the pod's addresses.
		l.InstallReference("tuning")
		plugins = append(plugins, fixture.Plugin("tuning"))
	}
	conf := fixture.List("backstop", "1.1.0", plugins...)
	l.WriteConf(fixture.BackstopFile, conf)
	return l.Network(conf)
}

// ptpProvider is a real provider that needs no packet filter.
var ptpProvider = fixture.List("pods", "1.0.0", fixture.PTP)

func installPTP(n *sandbox.Node) { n.InstallReference("ptp", "host-local") }

func startOnBridge(t *testing.T, n *sandbox.Node, network sandbox.Network, name string) *sandbox.Pod {
	t.Helper()
	return startOn(t, n, network, name, true)
}

func startOnProvider(t *testing.T, n *sandbox.Node, network sandbox.Network, name string) *sandbox.Pod {
	t.Helper()
	return startOn(t, n, network, name, false)
}

func startOn(t *testing.T, n *sandbox.Node, network sandbox.Network, name string, bridge bool) *sandbox.Pod {
	t.Helper()
	pod := fixture.Start(t, n, network, name)
	if len(pod.IPs) == 0 || fixture.OnBridge(pod) != bridge {
		t.Fatalf("%s got %v; want it on the bridge: %t", name, pod.IPs, bridge)
	}
	_, err := sandbox.Host.Ping(pod.IPs[0])
	n.Must(err)
	return pod
}

// wantRefusal checks that ADD fails and changes nothing, and that the DEL with
// which a runtime follows it succeeds.
func wantRefusal(t *testing.T, n *sandbox.Node, network sandbox.Network, pod *sandbox.Pod, code uint, words ...string) {
	t.Helper()
	before := n.Snapshot()
	fixture.WantError(t, network.Add(pod), code, words...)
	n.Eventually(func() error { return n.Snapshot().Differs(before) })
	n.Must(network.Del(pod))
	n.MustBeAsBefore(before)
}
