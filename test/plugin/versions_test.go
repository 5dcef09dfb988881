package plugin_test

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/fake"
	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

var specVersions = []string{"0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"}

func hasCheck(version string) bool { return version >= "0.4.0" }

func TestEveryPairOfVersions(t *testing.T) {
	for _, outer := range specVersions {
		t.Run(outer, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				network := n.Network(fixture.List("backstop", outer, fixture.Entry()))
				liveAtVersion(t, n, network, startOnBridge)

				installPTP(n)
				n.InstallFake("provider")
				n.Must(fake.Set("provider", fake.Script{Delegate: []byte(fixture.PTP)}))
				for _, inner := range specVersions {
					n.WriteConf(fixture.ProviderFile, fixture.List("pods", inner, fixture.Plugin("provider")))
					liveAtVersion(t, n, network, startOnProvider)
					want := []string{"ADD", "DEL"}
					if hasCheck(outer) && hasCheck(inner) {
						want = []string{"ADD", "CHECK", "DEL"}
					}
					wantCallsAtVersion(t, n, inner, want)
				}
			})
		})
	}
}

type starter func(*testing.T, *sandbox.Node, sandbox.Network, string) *sandbox.Pod

func liveAtVersion(t *testing.T, n *sandbox.Node, network sandbox.Network, start starter) {
	pod := start(t, n, network, "web")
	result, err := sandbox.CNI().GetNetworkListCachedResult(network.List, pod.RuntimeConf())
	n.Must(err)
	if result.Version() != network.List.CNIVersion {
		t.Errorf("the result has version %s", result.Version())
	}
	if hasCheck(network.List.CNIVersion) {
		n.Must(network.Check(pod))
	}
	fixture.Stop(t, network, pod)
	n.Must(n.Leases().Differs(nil))
}

func wantCallsAtVersion(t *testing.T, n *sandbox.Node, version string, want []string) {
	calls, err := fake.TakeCalls()
	n.Must(err)
	var verbs []string
	for _, call := range calls {
		verbs = append(verbs, call.Verb)
		if got := member(n, call.Stdin, "cniVersion"); got != strconv.Quote(version) {
			t.Errorf("a %s provider got %s with version %s", version, call.Verb, got)
		}
		if got := member(n, call.Stdin, "prevResult") != ""; got != (call.Verb != "ADD" && hasCheck(version)) {
			t.Errorf("a %s provider got %s with a prevResult: %t", version, call.Verb, got)
		}
	}
	if !slices.Equal(verbs, want) {
		t.Errorf("a %s provider got %v, want %v", version, verbs, want)
	}
}

// libcni converts results itself, and would hide an answer in the wrong version.
func TestAnswerIsInTheVersionAsked(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.InstallFake("provider")
		for _, inner := range specVersions {
			n.WriteConf(fixture.ProviderFile, fixture.List("pods", inner, fixture.Plugin("provider")))
			for _, outer := range specVersions {
				answer := fixture.Call("ADD", n.NewPod("web"), fixture.Plugin("backstop", `"name":"backstop","cniVersion":"`+outer+`"`))
				n.Must(answer.Err)
				addresses := "ips"
				if outer < "0.3.0" {
					addresses = "ip4"
				}
				if member(n, answer.Stdout, "cniVersion") != strconv.Quote(outer) || member(n, answer.Stdout, addresses) == "" {
					t.Errorf("%s over %s answered %s", outer, inner, answer.Stdout)
				}
			}
		}
	})
}

func TestConfWithoutAVersion(t *testing.T) {
	const weave = `{"name":"weave","type":"weave-net"}`
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.InstallFake("weave-net")
		n.WriteConf("10-weave.conf", weave)
		pod, provider := n.NewPod("web"), n.Network(weave)
		n.Must(provider.Add(pod))
		n.Must(provider.Del(pod))
		direct, err := fake.TakeCalls()
		n.Must(err)
		n.Must(fixture.SameCalls(direct, recordLife(n, n.Network(fixture.Backstop()), pod)))
		if pod.IPs[0].String() != fake.Address {
			t.Errorf("the pod got %v", pod.IPs)
		}
	})
}

func TestVersionDependsOnNothing(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.WriteFile("/var/lib/cni", "not a folder")
		n.WriteConf(fixture.ProviderFile, "{")
		info, err := sandbox.CNI().GetVersionInfo(context.Background(), "backstop")
		n.Must(err)
		cmd := fixture.Command("VERSION", nil, "")
		cmd.Env = []string{"CNI_COMMAND=VERSION"}
		var bare struct{ SupportedVersions []string }
		n.Must(json.Unmarshal([]byte(fixture.Collect(cmd).Stdout), &bare))
		if !slices.Equal(info.SupportedVersions(), specVersions) || !slices.Equal(bare.SupportedVersions, specVersions) {
			t.Errorf("VERSION lists %v, and with no input %v", info.SupportedVersions(), bare.SupportedVersions)
		}
	})
}
