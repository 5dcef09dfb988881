package plugin_test

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/cni-backstop/backstop/test/internal/fake"
	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/need"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

func TestProviderCannotTellBackstopFromTheRuntime(t *testing.T) {
	provider := fixture.List("pods", "1.0.0",
		`{"type":"first","name":"ignored","mtu":"9001","MixedCase":{"list":[1,2.5,null],"text":"<&>\u00e9"},
			"capabilities":{"io.kubernetes.cri.pod-annotations":true,"portMappings":false}}`,
		`{"type":"second","capabilities":{"portMappings":true,"bandwidth":true,"dns":true,"cgroupPath":true}}`,
		`{"type":"third"}`)
	for name, load := range runtimes {
		for how, inline := range map[string]bool{"discovered": false, "inline": true} {
			t.Run(name+"/"+how, func(t *testing.T) {
				fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
					t.Setenv("PROVIDER_SETTING", "a b=c")
					n.InstallFake("first", "second", "third")
					pod := n.NewPod("web")
					n.WriteConf(fixture.ProviderFile, provider)
					direct := recordLife(n, load(n), pod)

					n.RemoveConf(fixture.ProviderFile)
					layout{Node: n, inline: inline}.load(provider)
					through := recordLife(n, load(n), pod)
					n.Must(fixture.SameCalls(direct, through))
					if name == "go-cni" && !slices.ContainsFunc(through, func(c fake.Call) bool { return strings.Contains(c.Stdin, `"HostPort"`) }) {
						t.Error("containerd's HostPort did not reach the provider")
					}
				})
			})
		}
	}
}

func recordLife(n *sandbox.Node, r runtime, pod *sandbox.Pod) []fake.Call {
	n.Must(r.Add(pod))
	n.Must(r.Check(pod))
	n.Must(r.Del(pod))
	calls, err := fake.TakeCalls()
	n.Must(err)
	return calls
}

// libcni itself rounds these, so the plugin is called by hand.
func TestLargeNumbersAndOddArgumentsPassUntouched(t *testing.T) {
	const numbers, args = `[9007199254740993,18446744073709551615,1.0]`, `IgnoreUnknown=true;NOMAD_X={"a":"b=c"};EMPTY=`
	eachLayout(t, func(t *testing.T, n layout) {
		n.InstallFake("provider")
		provider := fixture.List("pods", "1.0.0", fixture.Plugin("provider", `"numbers":`+numbers))
		stdin := fixture.Stdin(`"delegate":` + provider)
		if !n.inline {
			n.WriteConf(fixture.ProviderFile, provider)
			stdin = fixture.Stdin()
		}
		pod := n.NewPod("web")
		for _, verb := range []string{"ADD", "CHECK", "DEL"} {
			cmd := fixture.Command(verb, pod, stdin)
			cmd.Env = append(cmd.Env, "CNI_ARGS="+args)
			n.Must(fixture.Collect(cmd).Err)
			call := onlyCall(t, n.Node, verb)
			if !strings.Contains(call.Stdin, numbers) || call.Env["CNI_ARGS"] != args {
				t.Errorf("%s got CNI_ARGS %s and %s", verb, call.Env["CNI_ARGS"], call.Stdin)
			}
		}
	})
}

func onlyCall(t *testing.T, n *sandbox.Node, verb string) fake.Call {
	t.Helper()
	calls := fixture.Calls(n, verb)
	if len(calls) != 1 {
		t.Fatalf("the provider got %d calls of %s, want 1", len(calls), verb)
	}
	return calls[0]
}

func member(n *sandbox.Node, object, key string) string {
	var members map[string]json.RawMessage
	n.Must(json.Unmarshal([]byte(object), &members))
	return string(members[key])
}

// Some providers keep their own data in the result, and read it back at DEL.
func TestResultAndStderrReachTheRuntimeUnaltered(t *testing.T) {
	const result = `{"cniVersion":"1.1.0","vendor":{"table":9007199254740993},
		"interfaces":[{"name":"eth0","mac":"7","sandbox":"x"},{"name":"dummy","mac":"0","sandbox":"2"}],
		"ips":[{"interface":0,"address":"10.1.2.3/32"}]}`
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.InstallFake("provider")
		n.WriteConf(fixture.ProviderFile, fixture.List("pods", "1.1.0", fixture.Plugin("provider")))
		n.Must(fake.Set("provider", fixture.Failing(fake.Fault{Stderr: "a word from the provider", Stdout: result}, "ADD")))
		pod := n.NewPod("web")
		answer := fixture.Call("ADD", pod, fixture.Stdin())
		n.Must(answer.Err)
		if diff := cmp.Diff(fixture.Decode(result), fixture.Decode(answer.Stdout)); diff != "" {
			t.Errorf("the result changed:\n%s", diff)
		}
		if answer.Stderr != "a word from the provider" {
			t.Errorf("stderr is %q", answer.Stderr)
		}
		n.Must(fixture.Call("DEL", pod, fixture.Stdin()).Err)
		previous := member(n, onlyCall(t, n, "DEL").Stdin, "prevResult")
		if diff := cmp.Diff(fixture.Decode(member(n, result, "interfaces")), fixture.Decode(member(n, previous, "interfaces"))); diff != "" {
			t.Errorf("DEL's prevResult changed:\n%s", diff)
		}
	})
}

func TestIncomingPrevResultIsKept(t *testing.T) {
	const previous = `"prevResult":{"cniVersion":"1.1.0","interfaces":[{"name":"net1","sandbox":"x"}],"ips":[{"interface":0,"address":"10.5.5.5/24"}]}`
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		answer := fixture.Call("ADD", n.NewPod("early"), fixture.Stdin(previous))
		n.Must(answer.Err)
		var result struct {
			Interfaces []struct{ Name string }
			IPs        []struct{ Interface int }
		}
		n.Must(json.Unmarshal([]byte(answer.Stdout), &result))
		if len(result.IPs) != 2 || result.Interfaces[result.IPs[0].Interface].Name != "net1" || result.Interfaces[result.IPs[1].Interface].Name != "eth0" {
			t.Errorf("the bridge did not add to the result: %s", answer.Stdout)
		}

		n.InstallFake("provider")
		n.WriteConf(fixture.ProviderFile, fakeProvider)
		n.Must(fixture.Call("ADD", n.NewPod("web"), fixture.Stdin(previous)).Err)
		got := member(n, onlyCall(t, n, "ADD").Stdin, "prevResult")
		if !strings.Contains(got, "10.5.5.5/24") || member(n, got, "cniVersion") != `"1.0.0"` {
			t.Errorf("the provider's prevResult is %s", got)
		}
	})
}

func TestHostPortsAndBandwidthLimitsWork(t *testing.T) {
	for name, load := range runtimes {
		for _, via := range []string{"provider", "bridge"} {
			t.Run(name+"/"+via, func(t *testing.T) {
				need.Program(t, "iptables")
				fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
					outside := n.Outside(sandbox.IPv4)
					n.InstallReference("bridge", "host-local", "portmap", "bandwidth")
					n.WriteConf(fixture.BackstopFile, fixture.Backstop())
					if via == "provider" {
						n.WriteConf(fixture.ProviderFile, fixture.List("pods", "1.0.0",
							fixture.Bridge("iptables", `"subnet":"10.22.0.0/24"`), fixture.Portmap, fixture.Bandwidth))
					}
					r, pod := load(n), n.NewPod("web")
					n.Must(r.Add(pod))
					n.Must(r.Check(pod))
					wantLimitedDownload(t, n, outside, pod)

					n.Must(r.Del(pod))
					for _, line := range n.Snapshot() {
						if strings.Contains(line, pod.ID) || strings.HasSuffix(line, " ifb") && strings.Contains(line, "bwp") {
							t.Errorf("DEL left %s", line)
						}
					}
				})
			})
		}
	}
}

// wantLimitedDownload has only a lower bound on time, which load cannot break.
func wantLimitedDownload(t *testing.T, n *sandbox.Node, outside sandbox.NetNS, pod *sandbox.Pod) {
	const size, least = bitRate / 8 / 2, 300 * time.Millisecond
	listener, err := pod.Listen(fixture.Port)
	n.Must(err)
	defer func() { _ = listener.Close() }()
	sent := make(chan error, 1)
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			_, err = conn.Write(make([]byte, size))
			err = errors.Join(err, conn.Close())
		}
		sent <- err
	}()
	start := time.Now()
	conn, err := outside.Dial(sandbox.NodeIPv4, hostPort, 3*sandbox.Patience)
	n.Must(err)
	defer func() { _ = conn.Close() }()
	got, err := io.Copy(io.Discard, conn)
	n.Must(errors.Join(err, <-sent))
	if took := time.Since(start); got != size || took < least {
		t.Errorf("got %d bytes in %s; want %d in no less than %s", got, took, size, least)
	}
}
