package teardown_test

import (
	"cmp"
	"encoding/json"
	"slices"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/need"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// These tests call GC by hand, because libcni would first DEL what it has cached.

// forwarded returns the valid list of the one GC that the agent got, and whether it got one.
func forwarded(t *testing.T, n *sandbox.Node) ([]string, bool) {
	t.Helper()
	calls := fixture.Calls(n, "GC")
	if len(calls) == 0 {
		return nil, false
	}
	var conf struct {
		Name  string
		Valid []struct{ ContainerID string } `json:"cni.dev/valid-attachments"`
	}
	n.Must(json.Unmarshal([]byte(calls[0].Stdin), &conf))
	if len(calls) != 1 || conf.Name != "pods" || conf.Valid == nil {
		t.Fatalf("want one GC of pods with a list, got %d: %s", len(calls), calls[0].Stdin)
	}
	var valid []string
	for _, attachment := range conf.Valid {
		valid = append(valid, attachment.ContainerID)
	}
	slices.Sort(valid)
	return valid, true
}

func TestGCKeepsWhatTheListNames(t *testing.T) {
	for name, c := range map[string]struct {
		kept   int
		member string // replaces the list of the kept pods
	}{
		"full":    {kept: 2},
		"partial": {kept: 1},
		"empty":   {kept: 0},
		"null":    {kept: 2, member: `"cni.dev/valid-attachments":null`},
		"absent":  {kept: 2, member: `"unrelated":[]`},
	} {
		for _, backend := range []string{"iptables", "nftables"} {
			t.Run(name+"/"+backend, func(t *testing.T) {
				need.Program(t, "iptables")
				need.Program(t, "nft")
				fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
					s := newScene(t, n, columns[1], backend, fault{addresses: `"subnet":"10.22.0.0/24"`})
					pods, states := []*sandbox.Pod{s.pod, n.NewPod("second").WithHostPort(podPort+1, fixture.Port)}, []sandbox.Snapshot{s.before}
					for _, pod := range pods {
						n.Must(s.network.Add(pod))
						states = append(states, n.Snapshot())
					}
					for _, pod := range pods[c.kept:] {
						forget(n, s.network, pod)
					}
					n.Must(fixture.Call("GC", nil, fixture.Stdin(cmp.Or(c.member, validList(pods[:c.kept]...)))).Err)

					live := append([]*sandbox.Pod{s.bystander}, pods[:c.kept]...)
					n.MustBeAsBefore(states[c.kept])
					wantLedger(t, n, agent, live...)
					if valid, ok := forwarded(t, n); ok != (c.member == "") || (ok && !slices.Equal(valid, ids(live))) {
						t.Errorf("forwarded: %t, with %v; the live pods are %v", ok, valid, ids(live))
					}
				})
			})
		}
	}
}

func TestGCSparesAnotherNetworkOfTheSameProvider(t *testing.T) {
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		network, other := install(n), n.Network(fixture.List("other", "1.1.0", fixture.Entry()))
		lost, neighbour := fixture.Start(t, n, network, "lost"), fixture.Start(t, n, other, "neighbour")
		forget(n, network, lost)
		n.Must(fixture.Call("GC", nil, fixture.Stdin(validList())).Err)
		wantLedger(t, n, agent, neighbour)
		if valid, _ := forwarded(t, n); !slices.Equal(valid, []string{neighbour.ID}) {
			t.Errorf("the provider was told to keep %v, want %s", valid, neighbour.ID)
		}
		n.Must(other.Check(neighbour))
		fixture.Stop(t, other, neighbour)
	})
}

func TestGCIsNotForwardedToAProviderThatLacksOrDisablesIt(t *testing.T) {
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		network := install(n)
		for _, conf := range []string{fixture.List("pods", "1.0.0", fixture.Plugin(agent)), `{"disableGC":true,` + smallProvider[1:]} {
			n.WriteConf(fixture.ProviderFile, conf)
			forget(n, network, fixture.Start(t, n, network, "lost"))
			n.Must(fixture.Call("GC", nil, fixture.Stdin(validList())).Err)
			if _, ok := forwarded(t, n); ok {
				t.Errorf("GC was forwarded to %s", conf)
			}
		}
	})
}

func TestGCReplaysDebts(t *testing.T) {
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		owe(t, n, install(n, impatient), "web")
		agentUp(n)
		n.Eventually(func() error {
			n.Must(fixture.Call("GC", nil, fixture.Stdin(validList())).Err)
			return n.Snapshot().Only("debt").Differs(nil)
		})
	})
}
