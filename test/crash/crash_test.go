// Package crash_test kills the plugin before each of its steps in turn, with
// and without a power loss, and checks that the runtime's usual DEL puts it right.
// It also makes each step on a file fail, and checks that no error is taken for an absence.
package crash_test

import (
	"bytes"
	"os"
	"os/exec"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/binaries"
	"github.com/cni-backstop/backstop/test/internal/fake"
	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

func TestMain(m *testing.M) {
	fixture.Build(binaries.Ctl)
	os.Exit(m.Run())
}

// isThorough is set by make crash.
var isThorough = os.Getenv("CRASH_EVERY_STEP") != ""

// scene is a node on which a pod is about to have a call killed.
type scene struct {
	*sandbox.Node
	t     *testing.T
	stdin string
}

// The provider has links, leases and a ledger that only it can clear.
var providerConf = fixture.List("pods", "1.0.0", fixture.PTP, fixture.Plugin("ledger"))

func withProvider(t *testing.T, n *sandbox.Node) scene {
	n.InstallReference("ptp", "host-local")
	n.InstallFake("ledger")
	n.WriteConf(fixture.ProviderFile, providerConf)
	return withBridge(t, n)
}

func withBridge(t *testing.T, n *sandbox.Node) scene {
	const settings = `"teardown":{"patience":"0s"}`
	n.Must(os.MkdirAll(sandbox.CacheDir, 0o700))
	n.WriteConf(fixture.BackstopFile, fixture.Backstop(settings))
	return scene{Node: n, t: t, stdin: fixture.Stdin(settings)}
}

func (s scene) must(verb string, pod *sandbox.Pod) {
	s.t.Helper()
	s.Must(fixture.Call(verb, pod, s.stdin).Err)
}

func (s scene) ctl(args ...string) *exec.Cmd {
	ctl, err := binaries.Ctl()
	s.Must(err)
	return exec.Command(ctl, args...)
}

// Each victim prepares a pod, and returns the call to kill.
func (s scene) add(pod *sandbox.Pod) *exec.Cmd { return fixture.Command("ADD", pod, s.stdin) }

func (s scene) del(pod *sandbox.Pod) *exec.Cmd {
	s.must("ADD", pod)
	return fixture.Command("DEL", pod, s.stdin)
}

func (s scene) delWithAgentDown(pod *sandbox.Pod) *exec.Cmd {
	cmd := s.del(pod)
	s.Must(fake.Set("ledger", fixture.Failing(fixture.AgentDown, "DEL")))
	return cmd
}

func (s scene) replay(pod *sandbox.Pod) *exec.Cmd {
	s.Must(fixture.Collect(s.delWithAgentDown(pod)).Err)
	s.Must(fake.Set("ledger", fake.Script{}))
	return fixture.Command("GC", nil, s.stdin)
}

// agent is replay by the agent, which is stopped once it has paid the debt.
func (s scene) agent(pod *sandbox.Pod) *exec.Cmd {
	s.replay(pod)
	cmd := s.ctl("agent", "--listen=")
	cmd.Stderr = stopOncePaid{cmd}
	return cmd
}

type stopOncePaid struct{ agent *exec.Cmd }

func (s stopOncePaid) Write(log []byte) (int, error) {
	if bytes.Contains(log, []byte("paid a debt")) {
		_ = s.agent.Process.Signal(os.Interrupt) // It may have been killed by now.
	}
	return len(log), nil
}

// atEveryStep kills victim before its first step, then before its second, and
// so on until it ends by itself. after runs each time. Unless it is to be thorough,
// it takes only every stride-th step.
func (s scene) atEveryStep(stride int, victim func(scene, *sandbox.Pod) *exec.Cmd, after func(*sandbox.Pod, *platter)) {
	const fewest = 8
	if isThorough {
		stride = 1
	}
	for step := stride; ; step += stride {
		pod := s.NewPod("victim")
		cmd := victim(s, pod)
		disk, seen := newPlatter(s.Node), 0
		killed := trace(s.t, cmd, func(thread int, call systemCall) bool {
			if seen++; seen < step {
				disk.observe(thread, call)
			}
			return seen == step
		})
		s.Must(fake.Set("ledger", fake.Script{}))
		s.t.Logf("step %d", step)
		after(pod, disk)
		if !killed {
			if step < fewest {
				s.t.Errorf("the tracer saw only %d steps", step)
			}
			return
		}
	}
}

type victim struct {
	name  string
	scene func(*testing.T, *sandbox.Node) scene
	call  func(scene, *sandbox.Pod) *exec.Cmd
	// owes says that a debt may be left, for reconcile to pay.
	owes   bool
	stride int
}

var victims = []victim{
	{"provider ADD", withProvider, scene.add, false, 1},
	{"provider DEL", withProvider, scene.del, false, 1},
	{"provider DEL that owes", withProvider, scene.delWithAgentDown, true, 3},
	{"replay", withProvider, scene.replay, true, 3},
	{"bridge ADD", withBridge, scene.add, false, 1},
	{"bridge DEL", withBridge, scene.del, false, 1},
}

func TestKilledBesideALivePod(t *testing.T) {
	for _, v := range append(victims, victim{"agent", withProvider, scene.agent, true, 5}) {
		t.Run(v.name, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				s := v.scene(t, n)
				network := n.Network(n.ReadFile(sandbox.ConfDir + "/" + fixture.BackstopFile))
				bystander := fixture.Start(t, n, network, "bystander")
				before, ledger := n.Snapshot(), len(fixture.Ledger(n, "ledger"))
				s.atEveryStep(v.stride, v.call, func(pod *sandbox.Pod, _ *platter) {
					s.must("DEL", pod)
					if v.owes {
						n.Must(fixture.Collect(s.ctl("reconcile")).Err)
					}
					n.MustBeAsBefore(before)
					if left := fixture.Ledger(n, "ledger"); len(left) != ledger {
						t.Fatalf("the provider's ledger holds %v", left)
					}
					_, err := sandbox.Host.Ping(bystander.IPs[0])
					n.Must(err)
					n.Must(pod.Destroy())
				})
			})
		})
	}
}

// The first pod also makes the state folder, the retained binaries and the
// bridge with its rules, and the last one removes them.
func TestKilledAsTheOnlyPod(t *testing.T) {
	for _, v := range []victim{victims[0], victims[1], victims[4]} {
		t.Run(v.name, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				s := v.scene(t, n)
				n.InstallFake("arrived")
				before := n.Snapshot()
				s.atEveryStep(5, v.call, func(pod *sandbox.Pod, _ *platter) {
					// With a provider, the bridge has to go too.
					n.WriteConf("20-arrived.conflist", fixture.List("arrived", "1.0.0", fixture.Plugin("arrived")))
					s.must("DEL", pod)
					n.MustBeAsBefore(before)
					n.RemoveConf("20-arrived.conflist")
					n.Must(pod.Destroy())
					n.Must(os.RemoveAll(sandbox.StateDir))
				})
			})
		})
	}
}

func TestPowerLoss(t *testing.T) {
	losses := map[string]func(*platter){"dropped": (*platter).dropUnsynced, "truncated": (*platter).truncateUnsynced}
	for _, v := range victims {
		for name, lose := range losses {
			t.Run(v.name+"/"+name, func(t *testing.T) {
				fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
					n.Must(os.Setenv("PATH", "")) // The rules go with the reboot, so the quicker back end will do.
					s := v.scene(t, n)
					before := n.Snapshot()
					s.atEveryStep(7, v.call, func(pod *sandbox.Pod, disk *platter) {
						lose(disk)
						s.must("DEL", pod)
						n.Must(fixture.Collect(s.ctl("reconcile")).Err)
						n.MustBeAsBefore(before)
						if left := fixture.Ledger(n, "ledger"); len(left) > 0 {
							t.Fatalf("the provider's ledger holds %v", left)
						}
					})
				})
			})
		}
	}
}

// Once a call has returned, the record alone must lead DEL to the provider.
func TestWhatACallPromisedSurvivesAPowerLoss(t *testing.T) {
	for _, v := range []victim{victims[0], victims[2]} {
		t.Run(v.name, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				s, pod := v.scene(t, n), n.NewPod("victim")
				cmd := v.call(s, pod)
				disk := newPlatter(n)
				trace(t, cmd, func(thread int, call systemCall) bool { disk.observe(thread, call); return false })
				disk.dropUnsynced()
				n.Must(fake.Set("ledger", fake.Script{}))
				n.RemoveConf(fixture.ProviderFile)
				if len(fixture.Ledger(n, "ledger")) != 1 {
					t.Fatal("the provider should still hold the pod")
				}
				n.Must(fixture.Collect(s.ctl("reconcile")).Err)
				if left := fixture.Ledger(n, "ledger"); len(left)+len(n.Leases()) > 0 {
					t.Errorf("left: %v %v", left, n.Leases())
				}
			})
		})
	}
}
