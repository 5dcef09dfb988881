package teardown_test

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/cni-backstop/backstop/test/internal/binaries"
	"github.com/cni-backstop/backstop/test/internal/fake"
	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// Short and repeatable unless flags say otherwise; -rapid.seed=0 is random.
func init() {
	for name, value := range map[string]string{"seed": "1", "checks": "20", "steps": "40", "nofailfile": "true"} {
		if err := flag.Set("rapid."+name, value); err != nil {
			panic(err)
		}
	}
}

// The model's providers are ptp and host-local, then a fake with a ledger. Their
// ranges are small and the pods' names few, so that both are reused all the time.
var (
	modelSubnets = map[string]string{"by-id": "10.22.0.0/29", "by-name": "10.23.0.0/29"}
	modelPlugins = slices.Sorted(maps.Keys(modelSubnets))
	modelNames   = []string{"a", "b", "c"}
)

// modelRange is the number of pods that a /29 holds.
const modelRange = 5

// model is a runtime, and what it knows about its pods.
type model struct {
	node     *sandbox.Node
	network  sandbox.Network
	settings []string

	live []*sandbox.Pod
	// lost are the pods that died and of which Backstop has not been told.
	lost []*sandbox.Pod

	provider  string // empty when there is no conf
	installed bool
	// failing are the verbs that the providers' agents fail.
	failing []string

	// older has the cache entry of each live pod that a provider attached without Backstop.
	older map[*sandbox.Pod]string
	// mends has, for each live pod whose record or cache entry is spoilt, what undoes that.
	mends     map[*sandbox.Pod]func()
	hadOutage bool
}

// reporter is what testing.T and rapid.T share.
type reporter interface {
	sandbox.Reporter
	Logf(format string, args ...any)
}

func TestRandomHistories(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		t.Setenv("PATH", sandbox.BinDir) // rules through netlink are quicker
		rapid.Check(t, func(t *rapid.T) {
			m := newModel(t, n.With(t))
			defer m.unmountAll()
			t.Repeat(map[string]func(*rapid.T){
				"":    func(t *rapid.T) { m.check(t) },
				"add": m.add, "restart": m.restart, "agent recovers": m.recoverAgent,
				"del": m.del, "lose": m.lose, "gc": m.gc, "replay": m.replay, "reboot": m.reboot,
				"change conf": m.changeConf, "change binaries": m.changeBinaries, "change agent": m.changeAgent,
				"add older": m.addOlder, "spoil": m.spoil, "mend": m.mendOne, "lose a folder": m.loseFolder, "outage": m.outage,
			})
			m.drain(t)
		})
	})
}

func newModel(t *rapid.T, n *sandbox.Node) *model {
	n.Reboot()
	n.Must(os.RemoveAll("/var/lib/cni"))
	n.Must(os.RemoveAll(fake.Dir))
	m := emptyModel(n, rapid.SampledFrom([]string{impatient, patient, noRetain}).Draw(t, "teardown"))
	m.changeAgent(t)
	m.changeConf(t)
	m.add(t)
	return m
}

func emptyModel(n *sandbox.Node, teardown string) *model {
	m := &model{
		node: n, settings: []string{`"fallback":{"hold":"0s","subnets":["198.18.7.0/29"]}`, teardown},
		older: map[*sandbox.Pod]string{}, mends: map[*sandbox.Pod]func(){},
	}
	m.network = install(n, m.settings...)
	m.setInstalled(true)
	return m
}

// The random outages are short. In this one the provider also comes back slow,
// so that it could not work off a debt for each retry before the pod starts.
func TestLongOutageStrandsNothing(t *testing.T) {
	for name, teardown := range map[string]string{"patient": patient, "impatient": impatient} {
		t.Run(name, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				t.Setenv("PATH", sandbox.BinDir)
				m := emptyModel(n, teardown)
				m.setProvider("by-name")
				m.setFailing(nil)
				m.start(t, "a")
				m.start(t, "b")
				m.runOutage(t, m.live[0], 40, 300*time.Millisecond)
				m.check(t)
				m.drain(t)
			})
		})
	}
}

func (m *model) add(t *rapid.T) { m.start(t, m.freeName(t)) }

func (m *model) freeName(t *rapid.T) string {
	name := rapid.SampledFrom(modelNames).Draw(t, "name")
	if slices.ContainsFunc(m.live, func(p *sandbox.Pod) bool { return p.Name == name }) {
		t.Skip("the name is taken")
	}
	return name
}

// addOlder attaches a pod without Backstop, so that only the runtime's cache knows it.
func (m *model) addOlder(t *rapid.T) {
	if m.provider == "" || !m.installed || slices.Contains(m.failing, "ADD") || len(m.node.Leases()) >= modelRange {
		t.Skip("the provider would not serve")
	}
	name := m.freeName(t)
	pod, network := m.node.NewPod(name), m.node.Network(m.node.ReadFile(sandbox.ConfDir+"/"+fixture.ProviderFile))
	m.node.Must(network.Add(pod))
	t.Logf("ADD %s %.8s without Backstop: %v", name, pod.ID, pod.IPs)
	m.live, m.older[pod] = append(m.live, pod), cacheEntry(network, pod)
}

// restart replaces a pod's sandbox, which is how names come to be reused.
func (m *model) restart(t *rapid.T) {
	pod := pick(t, m.live)
	m.stop(t, pod)
	m.start(t, pod.Name)
}

func (m *model) start(t reporter, name string) {
	pod, served := m.node.NewPod(name), m.provider != "" && m.installed
	err := m.network.Add(pod)
	t.Logf("ADD %s %.8s: %v, error %v", name, pod.ID, pod.IPs, err)
	mayFail := served && slices.Contains(m.failing, "ADD") || len(m.node.Leases()) >= modelRange
	switch {
	case err != nil && !mayFail:
		t.Fatalf("ADD failed for no reason: %v", err)
	case err != nil:
		m.node.Must(pod.Destroy())
	case fixture.OnBridge(pod) == served:
		t.Fatalf("the provider is complete: %t, but the pod got %v", served, pod.IPs)
	default:
		m.live = append(m.live, pod)
	}
}

func (m *model) del(t *rapid.T) { m.stop(t, pick(t, slices.Concat(m.live, m.lost))) }

// stop tries DEL once, as CRI-O does.
func (m *model) stop(t reporter, pod *sandbox.Pod) {
	m.mend(pod)
	err := m.network.Del(pod)
	t.Logf("DEL %s %.8s: error %v", pod.Name, pod.ID, err)
	if mayFail := m.failing != nil && slices.Contains(m.settings, patient); err != nil && !mayFail {
		t.Fatalf("DEL failed for no reason: %v", err)
	}
	if pod.NetNS != "" {
		m.node.Must(pod.Destroy())
	}
	m.node.Must(os.RemoveAll(cacheEntry(m.network, pod)))
	m.live, m.lost = without(m.live, pod), without(m.lost, pod)
	delete(m.older, pod)
}

func (m *model) lose(t *rapid.T) {
	pod := pick(t, m.live)
	if m.older[pod] != "" {
		t.Skip("Backstop answers for an older pod only once it gets its DEL")
	}
	m.mend(pod)
	forget(m.node, m.network, pod)
	pod.NetNS = ""
	m.live, m.lost = without(m.live, pod), append(m.lost, pod)
}

func pick(t *rapid.T, pods []*sandbox.Pod) *sandbox.Pod {
	if len(pods) == 0 {
		t.Skip("no such pod")
	}
	return pods[rapid.IntRange(0, len(pods)-1).Draw(t, "pod")]
}

func without(pods []*sandbox.Pod, pod *sandbox.Pod) []*sandbox.Pod {
	return slices.DeleteFunc(pods, func(p *sandbox.Pod) bool { return p == pod })
}

// collect sends GC. Its list lacks the older pods, which are on another network.
func (m *model) collect() error {
	valid := slices.DeleteFunc(slices.Clone(m.live), func(pod *sandbox.Pod) bool { return m.older[pod] != "" })
	return fixture.Call("GC", nil, fixture.Stdin(append(m.settings, validList(valid...))...)).Err
}

func (m *model) gc(t *rapid.T) {
	if err := m.collect(); err != nil {
		t.Fatalf("GC failed for no reason: %v", err)
	}
	m.lost = nil
}

func (m *model) replay(t *rapid.T) { t.Log(reconcile(m.node)) }

// recoverAgent is the moment at which debts meet the pods that came after them.
func (m *model) recoverAgent(t *rapid.T) {
	if m.failing == nil {
		t.Skip("the agent is up")
	}
	m.setFailing(nil)
	m.replay(t)
}

func (m *model) reboot(t *rapid.T) {
	for _, pod := range slices.Clone(m.live) {
		if m.mend(pod); m.older[pod] != "" {
			m.stop(t, pod)
		}
	}
	m.node.Reboot()
	for _, pod := range m.live {
		pod.NetNS = ""
	}
	m.live, m.lost = nil, append(m.lost, m.live...)
}

func (m *model) changeConf(t *rapid.T) {
	m.setProvider(rapid.SampledFrom([]string{"by-name", "by-name", "by-name", "by-id", ""}).Draw(t, "provider"))
}

func (m *model) setProvider(provider string) {
	m.provider = provider
	m.node.Must(os.RemoveAll(sandbox.ConfDir + "/" + fixture.ProviderFile))
	if m.provider != "" {
		ptp := fmt.Sprintf(`{"type":"ptp","ipam":{"type":"host-local","subnet":%q}}`, modelSubnets[m.provider])
		m.node.WriteConf(fixture.ProviderFile, fixture.List(m.provider, "1.1.0", ptp, fixture.Plugin(m.provider)))
	}
}

func (m *model) changeBinaries(t *rapid.T) {
	m.setInstalled(!m.installed)
	// Mostly a short absence, or half of all pods would be on the bridge.
	if !m.installed && len(m.live) > 0 && !rapid.Bool().Draw(t, "for long") {
		m.del(t)
		m.setInstalled(true)
	}
}

func (m *model) changeAgent(t *rapid.T) {
	m.setFailing(rapid.SampledFrom([][]string{{"DEL"}, {"DEL"}, {"ADD", "DEL"}}).Draw(t, "failing"))
}

func (m *model) setInstalled(installed bool) {
	if m.installed = installed; installed {
		m.node.InstallReference("ptp", "host-local")
		m.node.InstallFake(modelPlugins...)
	} else {
		m.node.Uninstall(append([]string{"ptp", "host-local"}, modelPlugins...)...)
	}
}

func (m *model) setFailing(verbs []string) {
	m.failing = verbs
	for _, plugin := range modelPlugins {
		script := fixture.Failing(fixture.AgentDown, verbs...)
		script.KeyByPodName = plugin == "by-name"
		m.node.Must(fake.Set(plugin, script))
	}
}

// spoil damages what says that a pod lives, or makes it unreadable, until it is
// mended or the pod ends. The fault table has the DEL of such a pod.
func (m *model) spoil(t *rapid.T) {
	pod := pick(t, m.live)
	if m.mends[pod] != nil {
		t.Skip("it is spoilt already")
	}
	path := cmp.Or(m.older[pod], recordOf(pod))
	whole := m.node.ReadFile(path)
	damaged := map[string]string{"empty": "", "cut short": whole[:40], "zeroed": strings.Repeat("\x00", len(whole))}
	how := rapid.SampledFrom([]string{"unreadable", "empty", "cut short", "zeroed"}).Draw(t, "how")
	t.Logf("%s is %s", path, how)
	if how == "unreadable" {
		// The start of a process's memory is never mapped, so reading this file gives EIO.
		m.node.Must(unix.Mount("/proc/1/mem", path, "", unix.MS_BIND, ""))
		m.mends[pod] = func() { m.node.Must(unix.Unmount(path, unix.MNT_DETACH)) }
	} else {
		m.node.WriteFile(path, damaged[how])
		m.mends[pod] = func() {
			if now, err := os.ReadFile(path); err != nil || string(now) != damaged[how] {
				t.Fatalf("the damaged %s of live pod %s was not left alone: %q, %v", path, pod.Name, now, err)
			}
			m.node.WriteFile(path, whole)
		}
	}
	// This is when a debt that waits for the pod is most likely to run.
	if rapid.Bool().Draw(t, "then replay") {
		m.setFailing(nil)
		m.replay(t)
	}
}

func (m *model) mendOne(t *rapid.T) {
	m.mend(pick(t, slices.DeleteFunc(slices.Clone(m.live), func(pod *sandbox.Pod) bool { return m.mends[pod] == nil })))
}

func (m *model) mend(pod *sandbox.Pod) {
	if mend := m.mends[pod]; mend != nil {
		delete(m.mends, pod)
		mend()
	}
}

// unmountAll lets the next history clear the node after this one has failed.
func (m *model) unmountAll() {
	for pod := range m.mends {
		_ = unix.Unmount(cmp.Or(m.older[pod], recordOf(pod)), unix.MNT_DETACH) // It may only be damaged.
	}
}

func recordOf(pod *sandbox.Pod) string {
	return sandbox.StateDir + "/records/" + pod.ID + "@" + pod.IfName
}

// loseFolder runs GC and reconcile while a whole folder cannot be listed. They may fail.
func (m *model) loseFolder(t *rapid.T) {
	dir := rapid.SampledFrom([]string{sandbox.StateDir + "/records", sandbox.CacheDir}).Draw(t, "folder")
	const away = "/var/lib/cni/away"
	if os.Rename(dir, away) != nil {
		t.Skip("there is no such folder yet")
	}
	m.node.Must(os.Symlink(dir, dir))
	m.setFailing(nil)
	path, err := binaries.Ctl()
	m.node.Must(err)
	t.Logf("with no %s: GC: %v; reconcile: %v", dir, m.collect(), fixture.Collect(exec.Command(path, "reconcile")).Err)
	m.node.Must(errors.Join(os.Remove(dir), os.Rename(away, dir)))
}

func (m *model) outage(t *rapid.T) {
	pod := pick(t, m.live)
	if m.hadOutage || m.provider == "" || !m.installed || len(m.node.Leases()) >= modelRange {
		t.Skip("one is enough, and it takes a provider with room")
	}
	m.hadOutage = true
	m.runOutage(t, pod, rapid.IntRange(6, 10).Draw(t, "retries"), 0)
}

// runOutage restarts a pod while the provider's agent is down. The kubelet tries
// again and again, each time with a new container ID and a DEL to follow.
func (m *model) runOutage(t reporter, ran *sandbox.Pod, retries int, delTakes time.Duration) {
	for _, pod := range m.live {
		m.mend(pod)
	}
	m.setFailing([]string{"ADD", "DEL"})
	m.stop(t, ran)
	ended, costs := []string{ran.ID}, []int{}
	for range retries {
		id, cost := m.retryInVain(t, ran.Name)
		ended, costs = append(ended, id), append(costs, cost)
	}
	// An ADD, its rollback, the runtime's DEL, and a try at a debt or two.
	const bound = 5
	if slices.Min(costs[retries-3:]) > max(bound, costs[0]) {
		t.Fatalf("the retries ran the provider ever more often: %v times", costs)
	}
	if !fixture.OnBridge(ran) && !slices.Contains(status(m.node).owed, ran.ID) {
		t.Fatalf("%s %.8s ran, and its debt did not outlast %d refused ADDs", ran.Name, ran.ID, retries)
	}

	m.setFailing(nil)
	if delTakes > 0 {
		m.node.Must(fake.Set(m.provider, fake.Script{KeyByPodName: m.provider == "by-name", Faults: map[string]fake.Fault{"DEL": {Sleep: delTakes}}}))
	}
	m.startSoon(t, ran.Name)
	m.setFailing(nil)
	t.Logf("%s", reconcile(m.node))
	if waiting := slices.DeleteFunc(status(m.node).owed, func(id string) bool { return !slices.Contains(ended, id) }); len(waiting) > 0 {
		t.Fatalf("the provider is back, and %d debts of the outage wait for as long as %s lives", len(waiting), ran.Name)
	}
}

// retryInVain returns the container ID that it used, and how often the provider ran.
func (m *model) retryInVain(t reporter, name string) (id string, cost int) {
	pod := m.node.NewPod(name)
	_, err := fake.TakeCalls()
	m.node.Must(err)
	if m.network.Add(pod) == nil {
		t.Fatalf("%s got %v while the provider refuses", name, pod.IPs)
	}
	m.stop(t, pod)
	calls, err := fake.TakeCalls()
	m.node.Must(err)
	return pod.ID, len(calls)
}

// startSoon allows for ADDs that are turned away while the provider works off debts.
func (m *model) startSoon(t reporter, name string) {
	var err error
	for range 5 {
		pod := m.node.NewPod(name)
		if err = m.network.Add(pod); err == nil {
			m.live = append(m.live, pod)
			return
		}
		m.stop(t, pod)
	}
	t.Fatalf("the provider is back, and %s is still refused: %v", name, err)
}

// holdings maps each lease and ledger entry to the container that holds it.
func (m *model) holdings() map[string]string {
	held := map[string]string{}
	for _, lease := range m.node.Leases() {
		fields := strings.Fields(lease)
		held["lease "+filepath.Base(fields[1])] = fields[2]
	}
	for _, plugin := range modelPlugins {
		for _, key := range fixture.Ledger(m.node, plugin) {
			held["ledger "+plugin+" "+key] = m.node.ReadFile(fake.LedgerDir(plugin) + "/" + key)
		}
	}
	return held
}

func (m *model) check(t reporter) {
	held := m.holdings()
	m.noAddressIsHeldTwice(t)
	for _, pod := range m.live {
		m.livePodIsUnharmed(t, pod, held)
	}
	m.whatRemainsIsListed(t, held)
}

func (m *model) noAddressIsHeldTwice(t reporter) {
	holders := map[netip.Addr]string{}
	for _, pod := range m.live {
		if other, taken := holders[pod.IPs[0]]; taken {
			t.Fatalf("%s and %s both hold %s", other, pod.Name, pod.IPs[0])
		}
		holders[pod.IPs[0]] = pod.Name
	}
}

func (m *model) livePodIsUnharmed(t reporter, pod *sandbox.Pod, held map[string]string) {
	needs := []string{"lease " + pod.IPs[0].String()}
	for plugin, key := range map[string]string{"by-id": pod.ID, "by-name": pod.Name} {
		if netip.MustParsePrefix(modelSubnets[plugin]).Contains(pod.IPs[0]) {
			needs = append(needs, "ledger "+plugin+" "+key)
		}
	}
	for _, thing := range needs {
		if held[thing] != pod.ID {
			t.Fatalf("live pod %s %.8s has lost its %s", pod.Name, pod.ID, thing)
		}
	}
	if _, err := os.Lstat(cmp.Or(m.older[pod], recordOf(pod))); err != nil {
		t.Fatalf("live pod %s %.8s has lost its record or cache entry: %v", pod.Name, pod.ID, err)
	}
	_, err := sandbox.Host.Ping(pod.IPs[0])
	m.node.Must(err)
}

// whatRemainsIsListed lets a lost pod count as attached until Backstop is told.
func (m *model) whatRemainsIsListed(t reporter, held map[string]string) {
	maps.DeleteFunc(held, func(_, holder string) bool { return slices.Contains(ids(m.live), holder) })
	if len(held) == 0 {
		return
	}
	shown := status(m.node)
	for thing, holder := range held {
		unaware := slices.Contains(ids(m.lost), holder) && slices.Contains(shown.attached, holder)
		if !unaware && !slices.Contains(shown.owed, holder) {
			t.Fatalf("%s of dead pod %.8s is neither cleaned up nor listed as a debt", thing, holder)
		}
	}
}

// drain shows that every history can end with nothing left.
func (m *model) drain(t reporter) {
	m.setInstalled(true)
	m.setFailing(nil)
	for _, pod := range m.live {
		m.mend(pod)
		fixture.Stop(t, m.network, pod)
	}
	m.live = nil
	m.node.Must(m.collect())
	t.Logf("%s", reconcile(m.node))
	if held := m.holdings(); len(held) > 0 {
		t.Fatalf("still held: %v", held)
	}
	m.node.Must(m.node.Snapshot().Only("record", "debt", "retained", "process").Differs(nil))
}
