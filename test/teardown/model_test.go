package teardown_test

import (
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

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
}

func TestRandomHistories(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		t.Setenv("PATH", sandbox.BinDir) // rules through netlink are quicker
		rapid.Check(t, func(t *rapid.T) {
			m := newModel(t, n.With(t))
			t.Repeat(map[string]func(*rapid.T){
				"":    m.checkInvariants,
				"add": m.add, "restart": m.restart, "agent recovers": m.recoverAgent,
				"del": m.del, "lose": m.lose, "gc": m.gc, "replay": m.replay, "reboot": m.reboot,
				"change conf": m.changeConf, "change binaries": m.changeBinaries, "change agent": m.changeAgent,
			})
			m.drain(t)
		})
	})
}

func newModel(t *rapid.T, n *sandbox.Node) *model {
	n.Reboot()
	n.Must(os.RemoveAll("/var/lib/cni"))
	n.Must(os.RemoveAll(fake.Dir))
	m := &model{node: n, settings: []string{
		`"fallback":{"hold":"0s","subnets":["198.18.7.0/29"]}`,
		rapid.SampledFrom([]string{impatient, patient, noRetain}).Draw(t, "teardown"),
	}}
	m.network = install(n, m.settings...)
	m.setInstalled(true)
	m.changeAgent(t)
	m.changeConf(t)
	m.add(t)
	return m
}

func (m *model) add(t *rapid.T) {
	name := rapid.SampledFrom(modelNames).Draw(t, "name")
	if slices.ContainsFunc(m.live, func(p *sandbox.Pod) bool { return p.Name == name }) {
		t.Skip("the name is taken")
	}
	m.start(t, name)
}

// restart replaces a pod's sandbox, which is how names come to be reused.
func (m *model) restart(t *rapid.T) {
	pod := pick(t, m.live)
	m.stop(t, pod)
	m.start(t, pod.Name)
}

func (m *model) start(t *rapid.T, name string) {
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
func (m *model) stop(t *rapid.T, pod *sandbox.Pod) {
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
}

func (m *model) lose(t *rapid.T) {
	pod := pick(t, m.live)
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

func (m *model) gc(t *rapid.T) {
	err := fixture.Call("GC", nil, fixture.Stdin(append(m.settings, validList(m.live...))...)).Err
	if err != nil {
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

func (m *model) reboot(*rapid.T) {
	m.node.Reboot()
	for _, pod := range m.live {
		pod.NetNS = ""
	}
	m.live, m.lost = nil, append(m.lost, m.live...)
}

func (m *model) changeConf(t *rapid.T) {
	m.provider = rapid.SampledFrom([]string{"by-name", "by-name", "by-name", "by-id", ""}).Draw(t, "provider")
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

func (m *model) checkInvariants(t *rapid.T) {
	held := m.holdings()
	m.noAddressIsHeldTwice(t)
	for _, pod := range m.live {
		m.livePodIsUnharmed(t, pod, held)
	}
	m.whatRemainsIsListed(t, held)
}

func (m *model) noAddressIsHeldTwice(t *rapid.T) {
	holders := map[netip.Addr]string{}
	for _, pod := range m.live {
		if other, taken := holders[pod.IPs[0]]; taken {
			t.Fatalf("%s and %s both hold %s", other, pod.Name, pod.IPs[0])
		}
		holders[pod.IPs[0]] = pod.Name
	}
}

func (m *model) livePodIsUnharmed(t *rapid.T, pod *sandbox.Pod, held map[string]string) {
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
	_, err := sandbox.Host.Ping(pod.IPs[0])
	m.node.Must(err)
}

// whatRemainsIsListed lets a lost pod count as attached until Backstop is told.
func (m *model) whatRemainsIsListed(t *rapid.T, held map[string]string) {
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
func (m *model) drain(t *rapid.T) {
	m.setInstalled(true)
	m.setFailing(nil)
	for _, pod := range m.live {
		fixture.Stop(t, m.network, pod)
	}
	m.live = nil
	m.gc(t)
	m.replay(t)
	if held := m.holdings(); len(held) > 0 {
		t.Fatalf("still held: %v", held)
	}
	m.node.Must(m.node.Snapshot().Only("record", "debt", "retained", "process").Differs(nil))
}
