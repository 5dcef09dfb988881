//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cni-backstop/backstop/test/internal/lab"
)

const (
	backstopConf = lab.ConfDir + "/00-backstop.conflist"
	providerConf = lab.ConfDir + "/10-acme.conflist"
	privateDir   = "/etc/cni/backstop.d"
	crioDropIn   = "/etc/crio/crio.conf.d/90-backstop.conf"
)

// providerPlugins make up the provider "acme".
var providerPlugins = []string{"bridge", "host-local", "portmap"}

// host is a node as its operator sees it from a shell.
type host struct {
	*lab.Node
	t *testing.T
}

func (h host) await(what string, condition func() error) {
	h.t.Helper()
	start := time.Now()
	lab.Eventually(h.t, patience, what, condition)
	h.t.Logf("%4.1fs until %s", time.Since(start).Seconds(), what)
}

func (h host) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func contains(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("%q is not in: %s", part, text)
		}
	}
	return nil
}

func (h host) ctl(args ...string) (string, error) {
	return h.Try(append([]string{inRepository("bin/backstopctl")}, args...)...)
}

// run is ctl for a command that must succeed.
func (h host) run(args ...string) string {
	h.t.Helper()
	out, err := h.ctl(args...)
	h.must(err)
	return out
}

// installBackstop installs as the manual says to on the node's runtime.
func (h host) installBackstop(flags ...string) {
	h.t.Helper()
	if h.IsCRIO() {
		h.installPrivately(flags...)
		return
	}
	_, err := h.ctl(append([]string{"install"}, flags...)...)
	h.must(err)
	if h.CRI != nil {
		h.AwaitNetwork(h.t, "backstop")
	}
}

// installPrivately installs in the private layout, and restarts the runtime on that folder.
func (h host) installPrivately(flags ...string) {
	h.t.Helper()
	flags = append([]string{"install", "--runtime-conf-dir", privateDir}, flags...)
	if h.IsCRIO() {
		h.run(append(flags, "--configure-runtime")...)
	} else {
		h.run(flags...)
		const config = "/etc/containerd/config.toml"
		h.WriteFile(h.t, config, h.ReadFile(h.t, config)+fmt.Sprintf("cni = {conf_dir = %q}\n", privateDir))
	}
	h.RestartRuntime(h.t)
	h.run("install")
	h.AwaitNetwork(h.t, "backstop")
}

// startAgent runs the agent as its systemd unit does, so on the kubelet's credentials.
func (h host) startAgent() { h.Daemon(h.t, inRepository("bin/backstopctl"), "agent") }

type status struct {
	Attachments []struct{ Pod, Via, Network string }
	Debts       []json.RawMessage
}

func (h host) status() status {
	h.t.Helper()
	out, err := h.ctl("status", "--output", "json")
	var s status
	if jsonErr := json.Unmarshal([]byte(out), &s); jsonErr != nil {
		h.t.Fatal(errors.Join(err, jsonErr))
	}
	return s
}

func (h host) owesNothing() error {
	if debts := h.status().Debts; len(debts) > 0 {
		return fmt.Errorf("debts: %s", debts)
	}
	return nil
}

func (h host) installReference(names ...string) {
	h.t.Helper()
	h.InstallPlugins(h.t, under(referenceDir, names)...)
}

func under(dir string, names []string) (paths []string) {
	for _, name := range names {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}

func conflist(network, subnet string) string {
	return fmt.Sprintf(`{"cniVersion": "1.0.0", "name": %q, "plugins": [
  {"type": "bridge", "bridge": "%[1]s0", "isDefaultGateway": true, "ipMasq": true, "ipam": {"type": "host-local", "subnet": %q}},
  {"type": "portmap", "capabilities": {"portMappings": true}}
]}`, network, subnet)
}

func (h host) installProvider() {
	h.t.Helper()
	h.installReference(providerPlugins...)
	h.WriteFile(h.t, providerConf, conflist("acme", h.PodCIDR))
}

func (h host) removeProvider() {
	h.t.Helper()
	h.Remove(h.t, append(under(lab.BinDir, providerPlugins), providerConf)...)
}

func (h host) has(path string) bool {
	_, err := os.Stat(h.Path(path))
	return err == nil
}

func (h host) hasNoBridge() error {
	if h.has("/sys/class/net/backstop0") {
		return errors.New("backstop0 exists")
	}
	if rules := h.Run(h.t, "iptables-save"); strings.Contains(rules, "backstop0") {
		return fmt.Errorf("rules name backstop0:\n%s", rules)
	}
	return nil
}

// leftovers lists what pods hold on the node: leases, links, rules and entries in the runtime's cache.
func (h host) leftovers() []string {
	found := h.Leases()
	for line := range strings.Lines(h.Run(h.t, "ip", "-oneline", "link", "show", "type", "veth")) {
		if !strings.Contains(line, "lan0") {
			found = append(found, line)
		}
	}
	for line := range strings.Lines(h.Run(h.t, "iptables-save")) {
		if strings.Contains(line, `id: \"`) || strings.Contains(line, "CNI-DN-") {
			found = append(found, line)
		}
	}
	cached, _ := filepath.Glob(h.Path("/var/lib/cni/results/*-eth0"))
	return slices.Concat(found, cached)
}

func (h host) awaitNoLeak() {
	h.t.Helper()
	// The kernel removes a dead namespace's links in the background.
	h.await("nothing is left", func() error {
		if found := h.leftovers(); len(found) > 0 {
			return fmt.Errorf("leaked: %q", found)
		}
		return nil
	})
}
