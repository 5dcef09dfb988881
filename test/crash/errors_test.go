package crash_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// Members of "fallback". With no hold, anything taken for an absence opens the bridge at once.
const (
	noHold    = `"hold":"0s"`
	longHold  = `"hold":"1h"`
	bootstrap = `"hold":"0s","when":"bootstrap"`
	fivePods  = `"hold":"0s","subnets":["198.18.7.0/29"]`
)

// A story is a call that meets a fault, and the node on which it does.
type story struct {
	name, fallback string
	// setUp makes the pods that must come to no harm.
	setUp func(*world)
	// play makes the faulty call, and then those that a runtime would.
	play func(*world)
	// once says that play changes the node for good, so that each trial needs a new one.
	once bool
}

var stories = []story{
	{"provider ADD", noHold, crowd, addToProvider, false},
	{"first provider ADD", noHold, (*world).providerComes, addToProvider, true},
	{"bridge ADD", noHold, bridgePods(1), addToBridge, false},
	{"first bridge ADD", noHold, bridgePods(0), addToBridge, true},
	{"ADD to a full bridge", fivePods, bridgePods(5), addToBridge, false},
	{"repeated provider ADD", noHold, crowd, addAgain, false},
	{"repeated bridge ADD", noHold, bridgePods(1), addAgain, false},

	{"ADD while the provider restarts", longHold, goneWithAPod, addRefused, false},
	{"ADD while the provider of an older pod restarts", longHold, goneWithAnOlderPod, addRefused, true},
	{"ADD after a reboot", longHold, goneWithAReboot, addRefused, true},
	{"ADD after the bootstrap", bootstrap, goneAfterServing, addRefused, false},

	{"provider DEL", noHold, crowd, del, false},
	{"provider DEL that owes", noHold, crowd, delWithAgentDown, false},
	{"provider DEL from retained copies", noHold, crowd, delUninstalled, false},
	{"DEL of an older pod that owes", noHold, crowd, delOlderPod, false},
	{"bridge DEL", noHold, bridgePods(1), del, false},
	{"late DEL beside a namesake", noHold, (*world).providerComes, lateDel, true},

	{"GC", noHold, crowd, collectLostPod, false},
	{"GC beside a namesake", noHold, namesake(recorded), collect, false},
	{"reconcile", noHold, crowd, payDebt, false},
	{"reconcile beside a namesake", noHold, namesake(recorded), reconcile, false},
	{"reconcile beside an older namesake", noHold, namesake(direct), reconcile, false},
	{"reconcile beside the same key", noHold, sameKey(recorded), reconcile, false},
	{"reconcile beside an older same key", noHold, sameKey(direct), reconcile, false},
}

func recorded(w *world) sandbox.Network { return w.network }
func direct(w *world) sandbox.Network   { return w.direct }

// crowd is a pod of each kind: on the bridge, attached without Backstop, and on the provider.
func crowd(w *world) {
	w.keep(w.start(w.network, "early"))
	w.providerComes()
	w.keep(w.start(w.direct, "older"))
	w.keep(w.start(w.network, "neighbour"))
}

func bridgePods(count int) func(*world) {
	return func(w *world) {
		for i := range count {
			w.keep(w.start(w.network, "early-"+strconv.Itoa(i)))
		}
	}
}

func goneWithAPod(w *world) {
	w.providerComes()
	w.keep(w.start(w.network, "neighbour"))
	w.providerGoes()
}

func goneWithAnOlderPod(w *world) { w.keep(w.start(w.direct, "older")) }

func goneAfterServing(w *world) {
	w.providerComes()
	w.stop(w.start(w.network, "first"))
	w.providerGoes()
}

func goneWithAReboot(w *world) {
	w.providerComes()
	pod := w.start(w.network, "first")
	w.providerGoes()
	w.Reboot()
	w.Must(os.Remove(w.cacheEntry(pod)))
}

// namesake is a debt that must wait for a live pod of its name.
func namesake(via func(*world) sandbox.Network) func(*world) {
	return func(w *world) {
		w.providerComes()
		w.owe("db-0")
		w.keep(w.start(via(w), "db-0"))
		w.agentUp()
	}
}

// sameKey is a debt that must wait for a live pod with its container ID and interface.
func sameKey(via func(*world) sandbox.Network) func(*world) {
	return func(w *world) {
		w.providerComes()
		pod := w.NewPod("successor")
		pod.ID = w.owe("predecessor").ID
		w.Must(via(w).Add(pod))
		w.keep(pod)
		w.agentUp()
	}
}

func addToProvider(w *world) {
	pod := w.NewPod("victim")
	if w.addWithFault(pod) {
		if fixture.OnBridge(pod) {
			w.fail("the bridge served a pod, and the provider is there")
		}
		runs(w, pod)
	}
	w.stop(pod)
}

func addToBridge(w *world) {
	pod := w.NewPod("victim")
	if w.addWithFault(pod) {
		runs(w, pod)
	}
	w.stop(pod)
}

// runs checks that what the fault left unwritten does not cost the pod its address later.
func runs(w *world, pod *sandbox.Pod) {
	w.reconcile()
	w.mustHoldItsAddress(pod)
}

func addAgain(w *world) {
	if pod := *w.live[len(w.live)-1]; w.addWithFault(&pod) {
		w.fail("a second ADD of a live attachment succeeded")
	}
}

func addRefused(w *world) {
	pod := w.NewPod("victim")
	if w.addWithFault(pod) {
		w.fail("the bridge served a pod that it has to refuse")
	}
	w.stop(pod)
	pod = w.NewPod("next")
	if w.network.Add(pod) == nil {
		w.fail("the bridge served the next pod, which met no fault, and which it has to refuse")
	}
	w.stop(pod)
}

func del(w *world) { w.stopWithFault(w.start(w.network, "victim")) }

func delWithAgentDown(w *world) {
	pod := w.start(w.network, "victim")
	w.agentDown()
	w.stopWithFault(pod)
	w.agentUp()
}

func delUninstalled(w *world) {
	const away = sandbox.BinDir + "/away-"
	names := []string{"ptp", "host-local", "ledger"}
	pod := w.start(w.network, "victim")
	for _, name := range names {
		w.Must(os.Rename(sandbox.BinDir+"/"+name, away+name))
	}
	w.stopWithFault(pod)
	for _, name := range names {
		w.Must(os.Rename(away+name, sandbox.BinDir+"/"+name))
	}
}

func delOlderPod(w *world) {
	pod := w.start(w.direct, "victim")
	w.agentDown()
	w.stopWithFault(pod)
	w.agentUp()
}

// lateDel is the second DEL that the kubelet sends when it removes an old sandbox.
func lateDel(w *world) {
	old := w.owe("db-0")
	w.keep(w.start(w.network, "db-0"))
	w.agentUp()
	w.settled, old.NetNS = w.look(), ""
	w.stopWithFault(old)
}

func collect(w *world)   { _, _ = w.withFault(w.gcCommand()) }
func reconcile(w *world) { _, _ = w.withFault(w.reconcileCommand()) }

func collectLostPod(w *world) {
	pod := w.start(w.network, "victim")
	w.Must(os.Remove(w.cacheEntry(pod)))
	w.Must(pod.Destroy())
	collect(w)
}

func payDebt(w *world) {
	w.owe("victim")
	w.agentUp()
	reconcile(w)
}

// Whichever step fails, no pod gets the bridge that would not have, no live pod
// is harmed, no address is given twice, and after reconcile nothing is left.
func TestUnknownIsNotAbsent(t *testing.T) {
	for _, s := range stories {
		t.Run(s.name, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				t.Setenv("PATH", "") // Rules through netlink are quicker, and iptables' own reads are not ours.
				r := &rehearsal{story: s, t: t, node: n}
				steps, err := r.try(fault{}, 0)
				if err != nil || len(steps) < 8 {
					t.Fatalf("with no fault, after %d steps: %v", len(steps), err)
				}
				trials := 0
				for _, f := range faults {
					for _, at := range chosenSteps(f, steps) {
						trials++
						if seen, err := r.try(f, at); err != nil {
							t.Errorf("%s, at step %d, %s: %v", f.name, len(seen), seen[max(len(seen)-1, 0):], err)
						}
					}
				}
				if r.world != nil {
					n.Must(attempt(r.world.drain))
				}
				t.Logf("%d steps, %d faults", len(steps), trials)
			})
		})
	}
}

// chosenSteps returns the numbers of all steps, or else of a seeded sample. That
// has the first touch of each piece of evidence, for a fault that then stays on it.
func chosenSteps(f fault, steps []fileStep) (numbers []int) {
	const sample = 2
	order := rand.New(rand.NewPCG(uint64(len(steps)), uint64(len(f.name)))).Perm(len(steps))
	evidence := []string{sandbox.StateDir + "/records", sandbox.StateDir + "/node.json", sandbox.CacheDir, readyFile}
	for i, step := range steps {
		isFirst := !slices.ContainsFunc(steps[:i], func(earlier fileStep) bool { return earlier.path == step.path })
		isEvidence := slices.ContainsFunc(evidence, func(dir string) bool { return within(step.path, dir) })
		// A disk that breaks a step later fails nearly the same steps.
		if isThorough && (f.name != brokenDisk.name || i%8 == 0) || order[i] < sample || f.name == forbidden.name && isFirst && isEvidence {
			numbers = append(numbers, i+1)
		}
	}
	return numbers
}

// A rehearsal plays one story many times. It keeps the world for as long as that is sound.
type rehearsal struct {
	story
	t     *testing.T
	node  *sandbox.Node
	world *world
}

// try plays the story with a fault at a step, and returns the steps up to that one.
func (r *rehearsal) try(f fault, at int) ([]fileStep, error) {
	in := &injector{fault: f, at: at, repeats: map[fileStep]int{}}
	err := attempt(func() {
		if r.world == nil {
			r.world = newWorld(r.t, r.node, r.fallback)
			r.setUp(r.world)
			r.world.settled = r.world.look()
		}
		w := r.world
		w.injector = in
		r.play(w)
		w.reconcile()
		if now := w.mustBeUnharmed(); r.once {
			w.drain()
		} else {
			w.Must(now.Differs(w.settled))
		}
	})
	if err != nil && r.world != nil {
		err = fmt.Errorf("%s\nthe call ended with %s", strings.TrimSpace(err.Error()), r.world.said)
	}
	if err != nil || r.once {
		r.world = nil
	}
	return in.steps, err
}
