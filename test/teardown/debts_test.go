package teardown_test

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cni-backstop/backstop/test/internal/binaries"
	"github.com/cni-backstop/backstop/test/internal/fake"
	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// smallProvider has five addresses, and makes no rule.
var smallProvider = fixture.List("pods", "1.1.0",
	`{"type":"ptp","ipam":{"type":"host-local","subnet":"10.22.0.0/29"}}`, fixture.Plugin(agent))

// runSmall runs body on a node with smallProvider, and then checks that nothing is left.
func runSmall(t *testing.T, body func(t *testing.T, n *sandbox.Node)) {
	t.Helper()
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		installSmall(n)
		n.WriteConf(fixture.ProviderFile, smallProvider)
		before := n.Snapshot()
		body(t, n)
		n.MustBeAsBefore(before)
		wantLedger(t, n, agent)
	})
}

func installSmall(n *sandbox.Node) {
	n.InstallReference("ptp", "host-local")
	n.InstallFake(agent)
}

func agentDown(n *sandbox.Node) { n.Must(fake.Set(agent, fixture.Failing(fixture.AgentDown, "DEL"))) }
func agentUp(n *sandbox.Node)   { n.Must(fake.Set(agent, fake.Script{})) }

// owe returns a pod whose DEL the agent has missed.
func owe(t *testing.T, n *sandbox.Node, network sandbox.Network, name string) *sandbox.Pod {
	t.Helper()
	pod := fixture.Start(t, n, network, name)
	agentDown(n)
	fixture.Stop(t, network, pod)
	wantDebts(t, n, pod)
	return pod
}

func TestFailingDelIsADebtAtOnceAndARetryClearsIt(t *testing.T) {
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		network := install(n, patient)
		pod := fixture.Start(t, n, network, "web")
		agentDown(n)
		for range 2 {
			fixture.WantError(t, network.Del(pod), fixture.AgentDown.Code, fixture.AgentDown.Message)
			wantDebts(t, n, pod)
		}
		agentUp(n)
		n.Must(network.Del(pod))
	})
}

// CRI-O, Nomad and podman try DEL once, and then remove the namespace.
func TestDelThatIsNeverRetriedIsReplayed(t *testing.T) {
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		network := install(n, patient)
		pod := fixture.Start(t, n, network, "web")
		agentDown(n)
		fixture.WantError(t, network.Del(pod), fixture.AgentDown.Code)
		forget(n, network, pod)
		agentUp(n)
		reconcile(n)
	})
}

func TestPatienceCountsFromTheFirstDel(t *testing.T) {
	const patience = 3 * time.Second
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		network := install(n, `"teardown":{"patience":"3s"}`)
		pod := fixture.Start(t, n, network, "web")
		agentDown(n)
		start := time.Now()
		n.Eventually(func() error { time.Sleep(patience / 10); return network.Del(pod) })
		if took := time.Since(start); took < patience {
			t.Errorf("DEL gave up on the provider after %s", took)
		}
		n.Must(n.Leases().Differs(nil))
		agentUp(n)
		reconcile(n)
	})
}

func TestReplayRunsOnlyWhatIsOwedAndNamesNoNamespace(t *testing.T) {
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		pod := owe(t, n, install(n, impatient), "web")
		if said := reconcile(n); !strings.Contains(said, "default/web") || !strings.Contains(said, fixture.AgentDown.Message) {
			t.Errorf("reconcile does not say what failed:\n%s", said)
		}
		wantDebts(t, n, pod)

		agentUp(n)
		n.InstallFake("ptp") // would show as a second call
		fixture.Calls(n, "DEL")
		if said := reconcile(n); !strings.Contains(said, "default/web") {
			t.Errorf("reconcile does not say what it did:\n%s", said)
		}
		calls := fixture.Calls(n, "DEL")
		if len(calls) != 1 || calls[0].Env["CNI_NETNS"] != "" || !strings.Contains(calls[0].Env["CNI_ARGS"], "K8S_POD_NAME=web") ||
			!strings.Contains(calls[0].Stdin, pod.IPs[0].String()) {
			t.Errorf("want one DEL with the pod's name and result, and no namespace; got %+v", calls)
		}
	})
}

func TestDebtIsReplayedWhenItsProviderServesAnotherDel(t *testing.T) {
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		network := install(n, impatient)
		owe(t, n, network, "web")
		agentUp(n)
		n.Eventually(func() error {
			fixture.Stop(t, network, fixture.Start(t, n, network, "other"))
			time.Sleep(200 * time.Millisecond)
			return n.Snapshot().Only("debt").Differs(nil)
		})
	})
}

func TestAddSettlesDebtsOfTheSameNameFirst(t *testing.T) {
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		network := install(n, impatient)
		owe(t, n, network, "web")
		agentUp(n)
		successor := fixture.Start(t, n, network, "web")
		wantLedger(t, n, agent, successor)
		wantDebts(t, n)
		fixture.Stop(t, network, successor)
	})
}

func TestAddDoesNotWaitLongForADebtThatHangs(t *testing.T) {
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		network := install(n, impatient, `"timeouts":{"add":"1h","del":"1h"}`)
		owe(t, n, network, "web")
		n.Must(fake.Set(agent, fixture.Failing(fake.Fault{Child: true, Sleep: fake.Forever}, "DEL")))
		successor := n.NewPod("web")
		n.Must(within(30*time.Second, func() error { return network.Add(successor) }))
		agentUp(n)
		fixture.Stop(t, network, successor)
		reconcile(n)
	})
}

func TestReconcileRefusesOutsideTheHostsNamespaces(t *testing.T) {
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		pod := owe(t, n, install(n, impatient), "web")
		agentUp(n)
		path, err := binaries.Ctl()
		n.Must(err)
		for _, flag := range []uintptr{syscall.CLONE_NEWNET, syscall.CLONE_NEWNS} {
			cmd := exec.Command(path, "reconcile")
			cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: flag}
			if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), "namespace") {
				t.Errorf("want a refusal, got %v: %s", err, out)
			}
			wantLedger(t, n, agent, pod)
		}
		reconcile(n)
	})
}

// Nomad retries a failed ADD with no DEL between.
func TestFailingAddsDoNotUseUpTheRange(t *testing.T) {
	for name, verbs := range map[string][]string{"DEL works": {"ADD"}, "DEL fails too": {"ADD", "DEL"}} {
		t.Run(name, func(t *testing.T) {
			runSmall(t, func(t *testing.T, n *sandbox.Node) {
				network := install(n, patient)
				n.Must(fake.Set(agent, fixture.Failing(fixture.AgentDown, verbs...)))
				same := n.NewPod("same")
				for i := range 6 {
					for _, pod := range []*sandbox.Pod{same, n.NewPod("web-" + strconv.Itoa(i))} {
						fixture.WantError(t, network.Add(pod), fixture.AgentDown.Code, fixture.AgentDown.Message)
					}
				}
				n.Must(n.Leases().Differs(nil))
				agentUp(n)
				n.Must(network.Add(same))
				reconcile(n)
				n.Must(network.Check(same))
				wantLedger(t, n, agent, same)
				fixture.Stop(t, network, same)
				reconcile(n)
			})
		})
	}
}

// A runtime whose deadline passes kills only the plugin that it started.
func TestDelEndsWhatAKilledAddLeftRunning(t *testing.T) {
	runSmall(t, func(_ *testing.T, n *sandbox.Node) {
		network, pod := install(n, patient), n.NewPod("web")
		n.Must(fake.Set(agent, fixture.Failing(fake.Fault{AfterWork: true, Child: true, Sleep: fake.Forever}, "ADD")))
		add := fixture.Command("ADD", pod, fixture.Stdin(patient))
		n.Must(add.Start())
		n.Eventually(func() error {
			if !strings.Contains(n.Snapshot().Only("process").String(), "child") {
				return errors.New("the provider has not started its child")
			}
			return nil
		})
		n.Must(add.Process.Kill())
		_ = add.Wait() // reports the kill
		n.RemoveConf(fixture.ProviderFile)
		n.Must(network.Del(pod))
		n.Eventually(func() error { return n.Snapshot().Only("process").Differs(nil) })
	})
}

func TestRecordOfANewerFormatIsKept(t *testing.T) {
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		network := install(n, impatient)
		pod := fixture.Start(t, n, network, "web")
		path := strings.TrimPrefix(n.Snapshot().Only("record")[0], "record ")
		const newer = `{"format":999,"from":"the future"}` + "\n"
		n.WriteFile(path, newer)
		n.Must(network.Del(pod))
		n.Reboot()
		reconcile(n)
		n.Must(fixture.Call("GC", nil, fixture.Stdin(validList())).Err)
		if got := n.ReadFile(path); got != newer {
			t.Errorf("the record became %s", got)
		}
		n.Must(os.Remove(path))
		reconcile(n)
	})
}

// A namespace path that the runtime does not name may be another pod's by now.
func TestSweepStaysOutOfANamespaceThatTheRuntimeDoesNotName(t *testing.T) {
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		network := install(n, noRetain)
		old, successor := fixture.Start(t, n, network, "old"), n.NewPod("new")
		n.Must(old.Destroy())
		successor.NetNS = n.NewNetNS(strings.TrimPrefix(string(old.NetNS), "/run/netns/"))
		n.Must(network.Add(successor))

		n.Uninstall("ptp")
		old.NetNS = ""
		n.Must(network.Del(old))
		installSmall(n)
		reconcile(n)
		n.Must(network.Check(successor))
		fixture.Stop(t, network, successor)
	})
}
