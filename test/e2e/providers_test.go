//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/cni-backstop/backstop/test/internal/lab"
)

// A realProvider is a third party's plugin, and what stands behind it on one node.
type realProvider struct {
	// programs maps a name in the plugin folder to the machine's file.
	programs       map[string]string
	confFile, conf string
	// flags are for backstopctl install.
	flags []string
	// up and down start and stop its agent, or its way to the API server.
	up, down func()
	// refusal is part of what ADD says while it is down.
	refusal string
	// duringOutage, if set, runs once a pod has been deleted while it is down.
	duringOutage func()
	// books returns the addresses that the provider itself counts as taken.
	books      func() []string
	podOptions []podOption
}

// providerScenarios has a scenario for each provider. Those that no registry
// serves run only with -providers.
func providerScenarios() []scenario {
	of := func(set func(*site) realProvider) func(*site) {
		return func(s *site) { providerLifecycle(s, set(s)) }
	}
	scenarios := []scenario{
		{name: "cilium", run: of(cilium)},
		{name: "whereabouts", run: of(whereabouts)},
		{name: "flannel", run: of(flannel), on: everyRuntime},
	}
	if *providerDir == "" {
		return scenarios
	}
	return slices.Concat([]scenario{
		{name: "calico-loop", run: calicoKeepsFailing},
		{name: "calico", run: of(calico)},
		{name: "calico-late", run: calicoComesLate},
		{name: "multus", run: of(multus)},
		{name: "multus-adopts", run: multusAdoptsBackstop, on: containerds},
		{name: "weave", run: of(weave)},
		{name: "weave-no-router", run: weaveWithoutRouter},
	}, scenarios)
}

// programs returns reference plugins by name, and others by path.
func programs(names ...string) map[string]string {
	paths := map[string]string{}
	for _, name := range names {
		if filepath.IsAbs(name) {
			paths[filepath.Base(name)] = name
		} else {
			paths[name] = filepath.Join(referenceDir, name)
		}
	}
	return paths
}

func (s *site) copyPrograms(p realProvider) {
	s.t.Helper()
	for name, path := range p.programs {
		s.Run(s.t, "install", path, filepath.Join(lab.BinDir, name))
	}
}

func (s *site) deploy(p realProvider) {
	s.t.Helper()
	s.copyPrograms(p)
	s.WriteFile(s.t, filepath.Join(lab.ConfDir, p.confFile), p.conf)
}

// upgradeInPlace gives each program new content in the same file, and rewrites the conf likewise.
func (s *site) upgradeInPlace(p realProvider) {
	s.t.Helper()
	for name, path := range p.programs {
		// A plugin cannot be written while the runtime happens to run it.
		s.await(name+" is overwritten", func() error {
			_, err := s.Try("sh", "-ec", `{ cat "$0"; echo upgraded; } >"$1"`, path, filepath.Join(lab.BinDir, name))
			return err
		})
	}
	s.Run(s.t, "sh", "-ec", `echo "$0" >"$1"`, p.conf, filepath.Join(lab.ConfDir, p.confFile))
}

func (s *site) undeploy(p realProvider) {
	s.t.Helper()
	s.Remove(s.t, append(under(lab.BinDir, slices.Collect(maps.Keys(p.programs))), filepath.Join(lab.ConfDir, p.confFile))...)
}

// awaitBooks waits until the apps run on the provider, and it holds their addresses and no other.
func (s *site) awaitBooks(p realProvider, apps ...string) {
	s.t.Helper()
	var want []string
	for _, app := range apps {
		want = append(want, s.awaitOnProvider(app).Status.PodIP)
	}
	slices.Sort(want)
	s.await(fmt.Sprintf("the provider holds the addresses of %q", apps), func() error {
		if held := slices.Compact(slices.Sorted(slices.Values(p.books()))); !slices.Equal(held, want) {
			return fmt.Errorf("it holds %q, and the pods have %q", held, want)
		}
		return nil
	})
}

// providerLifecycle: pods come and go while a real provider is upgraded, goes down, returns and is removed.
func providerLifecycle(s *site, p realProvider) {
	start := func(apps ...string) {
		for _, app := range apps {
			s.startPod(app, p.podOptions...)
		}
	}
	p.up()
	s.deploy(p)
	s.installBackstop(append([]string{"--teardown-patience=2s"}, p.flags...)...)
	s.startAgent()
	s.awaitCondition(corev1.NodeReady, "True")
	start("brief", "pre-upgrade", "pre-outage", "steady")
	s.awaitBooks(p, "brief", "pre-upgrade", "pre-outage", "steady")
	steady := s.pods("steady")[0]
	s.delete("brief")
	s.awaitBooks(p, "pre-upgrade", "pre-outage", "steady")

	s.upgradeInPlace(p)
	s.delete("pre-upgrade")
	start("post-upgrade")
	s.awaitBooks(p, "pre-outage", "steady", "post-upgrade")

	p.down()
	s.delete("pre-outage")
	start("waiting")
	s.awaitEvent("waiting", "FailedCreatePodSandBox", p.refusal)
	s.await("a pod terminates while the provider is down", s.gone("pre-outage"))
	if p.duringOutage != nil {
		p.duringOutage()
	}
	p.up()
	s.awaitBooks(p, "steady", "post-upgrade", "waiting")
	s.mustBeUntouched(steady)
	s.mustNeverHaveUsedTheBridge()

	s.undeploy(p)
	s.delete("steady", "post-upgrade", "waiting")
	s.await("pods terminate without the provider", s.gone("brief", "pre-upgrade", "steady", "post-upgrade", "waiting"))
	s.awaitBooks(p)
	s.awaitNoLeak()
	s.await("the debts are paid", s.owesNothing)
}

// leased returns the addresses that host-local holds for a network.
func (h host) leased(network string) (addresses []string) {
	for _, lease := range h.Leases() {
		if address, ok := strings.CutPrefix(lease, network+"/"); ok {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// flannel is flannel's plugin. All that it has from the daemon is one file.
func flannel(s *site) realProvider {
	const subnetEnv = "/run/flannel/subnet.env"
	return realProvider{
		programs: programs(inRepository(".cache/e2e/flannel/bin/flannel"), "bridge", "host-local", "portmap"),
		confFile: "10-flannel.conflist",
		conf: `{"cniVersion": "0.3.1", "name": "cbr0", "plugins": [
			{"type": "flannel", "delegate": {"isDefaultGateway": true}},
			{"type": "portmap", "capabilities": {"portMappings": true}}]}`,
		up: func() {
			s.WriteFile(s.t, subnetEnv, fmt.Sprintf("FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_SUBNET=%s\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n",
				strings.Replace(s.PodCIDR, ".0/", ".1/", 1)))
		},
		down:    func() { s.Remove(s.t, subnetEnv) },
		refusal: "subnet.env",
		books:   func() []string { return s.leased("cbr0") },
	}
}
