package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	"golang.org/x/sync/errgroup"

	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

var trivialList = fixture.List("trivial", "1.0.0", fixture.Plugin("trivial"))

// quiet is libcni without the plugins' stderr, where flannel prints each conf and Backstop each debt.
var quiet = libcni.NewCNIConfig([]string{sandbox.BinDir}, &invoke.DefaultExec{RawExec: &invoke.RawExec{}})

// referenceBridge is on a bridge and a /16 of its own, numbered i.
func referenceBridge(i int) string {
	return fmt.Sprintf(`{"type":"bridge","bridge":"br%d","isDefaultGateway":true,"hairpinMode":true,"ipMasq":true,
		"ipam":{"type":"host-local","subnet":"10.%[1]d.0.0/16"}}`, i)
}

func referenceChain(i int) string {
	return fixture.List(fmt.Sprint("chain", i), "1.0.0", referenceBridge(i), fixture.Portmap, fixture.Bandwidth)
}

// backstop returns a network with its own folders, that discovers provider unless it is empty.
func (b bench) backstop(name, provider string, members ...string) sandbox.Network {
	confDir := filepath.Join(sandbox.ConfDir, name)
	if provider != "" {
		b.WriteFile(filepath.Join(confDir, fixture.ProviderFile), provider)
	}
	members = append(members, fmt.Sprintf(`"confDir":%q,"stateDir":"/var/lib/cni/%s"`, confDir, name))
	return b.Network(fixture.List(name, "1.1.0", fixture.Entry(members...)))
}

// withPeers adds Multus and flannel, if they are there. flannel wraps only the
// first plugin of a chain, and the runtime runs the rest.
func (b bench) withPeers(contenders []contender, forMultus, forFlannel string, rest ...string) []contender {
	if *peers == "" {
		return contenders
	}
	b.WriteFile("/run/flannel/subnet.env", "FLANNEL_NETWORK=10.99.0.0/16\nFLANNEL_SUBNET=10.99.0.1/24\nFLANNEL_MTU=1500\nFLANNEL_IPMASQ=false\n")
	flannel := append([]string{fixture.Plugin("flannel", `"delegate":`+forFlannel)}, rest...)
	multus := fixture.Plugin("multus", `"capabilities":{"portMappings":true,"bandwidth":true}`, `"delegates":[`+forMultus+`]`)
	return append(contenders,
		b.lifetime("flannel", b.Network(fixture.List("flannel", "1.0.0", flannel...))),
		b.lifetime("Multus", b.Network(fixture.List("multus", "1.0.0", multus))))
}

// lifetime times ADD plus DEL of a new pod. One pod stays throughout, as on any
// working node: without it each ADD would retain the provider's binaries anew.
func (b bench) lifetime(name string, network sandbox.Network) contender {
	_, err := quiet.AddNetworkList(context.Background(), network.List, b.NewPod("resident").RuntimeConf())
	b.Must(err)
	onePod := func(cni *libcni.CNIConfig) time.Duration {
		pod := b.NewPod("web")
		took := timed(func() {
			_, err := cni.AddNetworkList(context.Background(), network.List, pod.RuntimeConf())
			b.Must(err)
			b.Must(cni.DelNetworkList(context.Background(), network.List, pod.RuntimeConf()))
		})
		b.Must(pod.Destroy())
		return took
	}
	return contender{name: name, round: func() time.Duration { return onePod(quiet) }, peakKiB: func() int {
		probe := &memoryProbe{}
		onePod(libcni.NewCNIConfig([]string{sandbox.BinDir}, probe))
		return probe.peakKiB
	}}
}

func (b bench) emptyRuns(count int) contender {
	return contender{name: "empty program", round: func() time.Duration {
		return timed(func() {
			for range count {
				cmd := exec.Command(filepath.Join(sandbox.BinDir, "empty"))
				cmd.Stdin = strings.NewReader("{}")
				b.Must(fixture.Collect(cmd).Err)
			}
		})
	}}
}

func (b bench) chain() {
	contenders := b.withPeers([]contender{
		b.lifetime("direct", b.Network(referenceChain(1))),
		b.lifetime("Backstop", b.backstop("chain", referenceChain(2))),
	}, referenceChain(3), `{"bridge":"br4","isDefaultGateway":true,"hairpinMode":true}`, fixture.Portmap, fixture.Bandwidth)
	reportOverFirst("chain: bridge, portmap and bandwidth behind the shim, over that chain alone", race(*rounds, contenders...))
}

func (b bench) trivial() {
	contenders := b.withPeers([]contender{
		b.emptyRuns(2),
		b.lifetime("direct", b.Network(trivialList)),
		b.lifetime("Backstop", b.backstop("shim", trivialList)),
	}, trivialList, `{"type":"trivial"}`)
	timings := race(5**rounds, contenders...)
	title := fmt.Sprintf("trivial: time added to each call of one trivial plugin, in runs of an empty Go program\n"+
		"  (ADD plus DEL alone: %.2f ms; two empty runs: %.2f ms)", timings[1].median.Seconds()*1000, timings[0].median.Seconds()*1000)
	report(title, timings[2:], timings[1], timings[0])
}

func (b bench) fallback() {
	reportOverFirst("fallback: the built-in bridge, over the reference bridge and host-local with ipMasq", race(*rounds,
		b.lifetime("reference", b.Network(fixture.List("reference", "1.0.0", referenceBridge(5)))),
		// The other contenders' pods are in the runtime's cache, and would count as a provider's.
		b.lifetime("Backstop", b.backstop("alone", "", `"fallback":{"hold":"0s"}`))))
}

func (b bench) status() {
	network := b.backstop("status", trivialList)
	fixture.Start(fatal{}, b.Node, network, "resident")
	reportOverFirst("status: STATUS with a 1.0.0 provider, in runs of an empty Go program", race(5**rounds,
		b.emptyRuns(1),
		contender{name: "Backstop", round: func() time.Duration { return timed(func() { b.Must(network.Status()) }) }}))
}

func (b bench) state() {
	const count = 2500
	b.InstallAs(filepath.Join(sandbox.BinDir, "trivial"), "removed")
	full := b.backstop("full", trivialList)
	removed := b.backstop("full", "", `"delegate":{"name":"removed","type":"removed"},"teardown":{"retain":false}`)
	shared := b.NewPod("shared")
	each := func(kind string, call func(*sandbox.Pod) error) {
		inParallel(count, 4, func(i int) error {
			pod := *shared
			pod.ID, pod.Name = fmt.Sprint(kind, i), fmt.Sprint(kind, i)
			return call(&pod)
		})
	}
	each("live", full.Add)
	each("owed", removed.Add)
	b.Uninstall("removed")
	each("owed", func(pod *sandbox.Pod) error { // Each leaves a debt and a tombstone.
		return quiet.DelNetworkList(context.Background(), removed.List, pod.RuntimeConf())
	})
	reportOverFirst(fmt.Sprintf("state: a trivial provider with %d each of records, tombstones and debts on disk, over none", count),
		race(5**rounds, b.lifetime("none", b.backstop("none", trivialList)), b.lifetime("full", full)))
}

func (b bench) burst() {
	const count = 110
	atOnce := func(name string, network sandbox.Network) contender {
		fixture.Start(fatal{}, b.Node, network, "resident")
		return contender{name: name, round: func() time.Duration {
			pods := make([]*sandbox.Pod, count)
			for i := range pods {
				pods[i] = b.NewPod(fmt.Sprint("web", i))
			}
			took := timed(func() { inParallel(count, count, func(i int) error { return network.Add(pods[i]) }) })
			inParallel(count, 16, func(i int) error { fixture.Stop(fatal{}, network, pods[i]); return nil })
			return took
		}}
	}
	reportOverFirst(fmt.Sprintf("burst: %d pods started at once through bridge, portmap and bandwidth, over the direct time", count),
		race(max(1, *rounds/25), atOnce("direct", b.Network(referenceChain(6))), atOnce("Backstop", b.backstop("burst", referenceChain(7)))))
}

func inParallel(count, width int, work func(i int) error) {
	var group errgroup.Group
	group.SetLimit(width)
	for i := range count {
		group.Go(func() error { return work(i) })
	}
	check(group.Wait())
}

// fatal ends the benchmark where a test would end.
type fatal struct{}

func (fatal) Helper() {}

func (fatal) Fatalf(format string, args ...any) { check(fmt.Errorf(format, args...)) }
