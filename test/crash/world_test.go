package crash_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/cni-backstop/backstop/test/internal/binaries"
	"github.com/cni-backstop/backstop/test/internal/fake"
	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/need"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

const readyFile = "/run/provider/ready"

// A world is a node with live pods, on which one call at a time meets a fault.
type world struct {
	*sandbox.Node
	t        *testing.T
	settings []string
	// network is Backstop's, and direct the provider's own.
	network, direct sandbox.Network
	// live are the pods that no fault may harm.
	live []*sandbox.Pod
	// empty and settled are the node before any pod, and between two trials.
	empty, settled sandbox.Snapshot
	injector       *injector
	// said is the output of the call that met the fault.
	said string
}

// violation ends one trial, so that a sweep reports every step that goes wrong.
type violation string

type trialReporter struct{}

func (trialReporter) Helper() {}

func (trialReporter) Fatalf(format string, args ...any) {
	panic(violation(fmt.Sprintf(format, args...)))
}

func (w *world) fail(format string, args ...any) { trialReporter{}.Fatalf(format, args...) }

func attempt(f func()) (err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case violation:
			err = errors.New(string(p))
		default:
			panic(p)
		}
	}()
	f()
	return nil
}

// newWorld wipes the node. The provider's binaries are there, but not its conf.
func newWorld(t *testing.T, n *sandbox.Node, fallback string) *world {
	w := &world{Node: n.With(trialReporter{}), t: t, settings: []string{
		`"teardown":{"patience":"0s"}`, `"readyFile":"` + readyFile + `"`, `"fallback":{` + fallback + `}`,
	}}
	w.Reboot()
	w.Must(errors.Join(os.RemoveAll("/var/lib/cni"), os.RemoveAll(fake.Dir), os.MkdirAll(sandbox.CacheDir, 0o700)))
	w.installBinaries()
	w.providerGoes()
	w.WriteFile(readyFile, "")
	w.WriteConf(fixture.BackstopFile, fixture.Backstop(w.settings...))
	w.network = w.Network(fixture.Backstop(w.settings...))
	w.direct = w.Network(fixture.List("pods", "1.1.0", fixture.PTP, fixture.Plugin("ledger")))
	w.empty = w.look()
	return w
}

// installBinaries leaves alone what is there, so that the retained copies stay the same.
func (w *world) installBinaries() {
	if _, err := os.Stat(sandbox.BinDir + "/ptp"); err != nil {
		w.InstallReference("ptp", "host-local")
		w.InstallFake("ledger")
	}
}

func (w *world) providerComes() { w.WriteConf(fixture.ProviderFile, string(w.direct.List.Bytes)) }
func (w *world) providerGoes()  { w.Must(os.RemoveAll(sandbox.ConfDir + "/" + fixture.ProviderFile)) }
func (w *world) agentDown()     { w.Must(fake.Set("ledger", fixture.Failing(fixture.AgentDown, "DEL"))) }
func (w *world) agentUp()       { w.Must(fake.Set("ledger", fake.Script{})) }

func (w *world) start(network sandbox.Network, name string) *sandbox.Pod {
	return fixture.Start(trialReporter{}, w.Node, network, name)
}

func (w *world) stop(pod *sandbox.Pod) { fixture.Stop(trialReporter{}, w.network, pod) }

func (w *world) keep(pod *sandbox.Pod) { w.live = append(w.live, pod) }

// owe returns a pod that has ended and left a debt. The agent stays down.
func (w *world) owe(name string) *sandbox.Pod {
	pod := w.start(w.network, name)
	w.agentDown()
	w.stop(pod)
	return pod
}

func (w *world) reconcileCommand() *exec.Cmd {
	ctl, err := binaries.Ctl()
	w.Must(err)
	return exec.Command(ctl, "reconcile")
}

// reconcile leaves it to the snapshot to say whether that worked: a debt that waits gives status 1.
func (w *world) reconcile() { _ = w.reconcileCommand().Run() }

// gcCommand lists the live pods that the runtime has on Backstop's network.
func (w *world) gcCommand() *exec.Cmd {
	valid := []map[string]string{}
	for _, pod := range w.live {
		if _, err := os.Stat(w.cacheEntry(pod)); err == nil {
			valid = append(valid, map[string]string{"containerID": pod.ID, "ifname": pod.IfName})
		}
	}
	list, err := json.Marshal(valid)
	w.Must(err)
	return fixture.Command("GC", nil, fixture.Stdin(append(slices.Clone(w.settings), `"cni.dev/valid-attachments":`+string(list))...))
}

func (w *world) cacheEntry(pod *sandbox.Pod) string {
	return sandbox.CacheDir + "/backstop-" + pod.ID + "-" + pod.IfName
}

// withFault runs the trial's one faulty call, and checks at once that it did no harm.
func (w *world) withFault(cmd *exec.Cmd) (stdout []byte, err error) {
	_, err = fake.TakeCalls()
	w.Must(err)
	var out, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &stderr
	status := follow(w.t, cmd, w.injector.before)
	if w.injector.err != nil {
		need.Skip(w.t, "cannot fail a system call: %v", w.injector.err)
	}
	w.said = fmt.Sprintf("status %d: %s %s", status.ExitStatus(), strings.Join(strings.Fields(out.String()), " "), strings.TrimSpace(stderr.String()))
	if !status.Exited() || strings.Contains(w.said, "goroutine ") || strings.Contains(w.said, "runtime error") {
		w.fail("it crashed")
	}
	w.mustBeUnharmed()
	if status.ExitStatus() != 0 {
		return nil, errors.New(w.said)
	}
	return []byte(out.String()), nil
}

// faultyExec lets libcni make the faulty call, so that its cache is as a runtime's would be.
type faultyExec struct {
	invoke.DefaultExec
	world *world
}

func (e *faultyExec) ExecPlugin(_ context.Context, path string, stdin []byte, environ []string) ([]byte, error) {
	cmd := exec.Command(path)
	cmd.Stdin, cmd.Env = strings.NewReader(string(stdin)), environ
	return e.world.withFault(cmd)
}

func (w *world) faultyRuntime() *libcni.CNIConfig {
	return libcni.NewCNIConfig([]string{sandbox.BinDir}, &faultyExec{invoke.DefaultExec{RawExec: &invoke.RawExec{}}, w})
}

// addWithFault reports whether the pod started.
func (w *world) addWithFault(pod *sandbox.Pod) bool {
	raw, err := w.faultyRuntime().AddNetworkList(context.Background(), w.network.List, pod.RuntimeConf())
	if err != nil {
		return false
	}
	result, err := types100.GetResult(raw)
	w.Must(err)
	pod.IPs = sandbox.Addresses(result)
	return true
}

// stopWithFault repeats a DEL that failed, as the kubelet does. One that succeeded is the last.
func (w *world) stopWithFault(pod *sandbox.Pod) {
	if w.faultyRuntime().DelNetworkList(context.Background(), w.network.List, pod.RuntimeConf()) != nil {
		w.Must(w.network.Del(pod))
	}
	if pod.NetNS != "" {
		w.Must(pod.Destroy())
	}
}

// look adds the runtime's cache, the provider's ledger and the records' content to the snapshot.
func (w *world) look() (all sandbox.Snapshot) {
	w.Eventually(func() error { all = w.Snapshot(); return all.Only("process").Differs(nil) })
	for i, line := range all {
		if path, ok := strings.CutPrefix(line, "record "); ok {
			all[i] += fmt.Sprintf(" with checksum %08x", crc32.ChecksumIEEE([]byte(w.ReadFile(path))))
		}
	}
	cached, err := filepath.Glob(sandbox.CacheDir + "/*")
	w.Must(err)
	for _, path := range cached {
		all = append(all, "cache "+path)
	}
	for _, id := range fixture.Ledger(w.Node, "ledger") {
		all = append(all, "ledger "+id)
	}
	return all
}

// mustBeUnharmed checks the live pods, and what the provider was told since the
// last time. It returns what it saw of the node.
func (w *world) mustBeUnharmed() sandbox.Snapshot {
	calls, err := fake.TakeCalls()
	w.Must(err)
	for _, pod := range w.live {
		for _, call := range calls {
			w.mustSpare(pod, call)
		}
	}
	isLive := func(line string) bool {
		return slices.ContainsFunc(w.live, func(pod *sandbox.Pod) bool { return strings.Contains(line, pod.ID) })
	}
	now := w.look()
	for _, line := range w.settled.Minus(now) {
		if isLive(line) && !strings.HasPrefix(line, "debt ") {
			w.fail("a live pod has lost its %s", line)
		}
	}
	for _, pod := range w.live {
		w.mustAnswer(pod)
	}
	return now
}

func (w *world) mustSpare(pod *sandbox.Pod, call fake.Call) {
	switch {
	case fixture.OnBridge(pod):
	case call.Verb == "GC" && !strings.Contains(call.Stdin, pod.ID):
		w.fail("the provider got a GC whose list lacks the live pod %s", pod.Name)
	case call.Verb != "DEL":
	case call.Env["CNI_CONTAINERID"] == pod.ID:
		w.fail("the provider got a DEL with the container ID of the live pod %s", pod.Name)
	case slices.Contains(strings.Split(call.Env["CNI_ARGS"], ";"), "K8S_POD_NAME="+pod.Name):
		w.fail("the provider got a DEL with the name of the live pod %s", pod.Name)
	}
}

func (w *world) mustAnswer(pod *sandbox.Pod) {
	if !pod.HasLink(pod.IfName) {
		w.fail("the live pod %s has lost its interface", pod.Name)
	}
	if _, err := sandbox.Host.Ping(pod.IPs[0]); err != nil {
		w.fail("the live pod %s does not answer: %v", pod.Name, err)
	}
}

// mustHoldItsAddress checks that a pod that has started has its address to itself.
func (w *world) mustHoldItsAddress(pod *sandbox.Pod) {
	for _, other := range w.live {
		if other.IPs[0] == pod.IPs[0] {
			w.fail("%s got %s, which the live pod %s has", pod.Name, pod.IPs[0], other.Name)
		}
	}
	if !strings.Contains(w.Leases().String(), "/"+pod.IPs[0].String()+" "+pod.ID) {
		w.fail("%s runs with no lease on %s", pod.Name, pod.IPs[0])
	}
	w.mustAnswer(pod)
}

// drain ends every pod, after which the node must be as if there had been none.
func (w *world) drain() {
	w.providerComes()
	for _, pod := range w.live {
		network := w.network
		if _, err := os.Stat(w.cacheEntry(pod)); err != nil {
			network = w.direct
		}
		fixture.Stop(trialReporter{}, network, pod)
	}
	w.live = nil
	w.stop(w.start(w.network, "last")) // The bridge stays until the provider has served.
	w.reconcile()
	w.Must(w.look().Differs(w.empty))
}
