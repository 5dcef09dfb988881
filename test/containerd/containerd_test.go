// Package containerd_test runs the built programs under a real containerd.
package containerd_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cni-backstop/backstop/test/internal/binaries"
	"github.com/cni-backstop/backstop/test/internal/lab"
)

const (
	backstopConf = lab.ConfDir + "/00-backstop.conflist"
	providerConf = lab.ConfDir + "/10-acme.conflist"
)

// node is a containerd node that has Backstop and nothing else.
type node struct {
	*lab.Node
	t   *testing.T
	ctl string
}

func built(t *testing.T, build func() (string, error)) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func newNode(t *testing.T, installFlags ...string) node {
	t.Helper()
	t.Parallel()
	n := node{Node: lab.Start(t, lab.Options{}), t: t, ctl: built(t, binaries.Ctl)}
	n.Run(t, append([]string{n.ctl, "install", "--plugin", built(t, binaries.Backstop)}, installFlags...)...)
	n.AwaitNetwork(t, "backstop")
	return n
}

func (n node) installProvider() {
	n.t.Helper()
	dir := built(n.t, binaries.Reference)
	n.InstallPlugins(n.t, filepath.Join(dir, "bridge"), filepath.Join(dir, "host-local"), filepath.Join(dir, "portmap"))
	n.WriteFile(n.t, providerConf, `{"cniVersion": "1.0.0", "name": "acme", "plugins": [
		{"type": "bridge", "isDefaultGateway": true, "ipMasq": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}},
		{"type": "portmap", "capabilities": {"portMappings": true}}]}`)
}

func (n node) removeProviderBinaries() {
	n.t.Helper()
	n.Remove(n.t, lab.BinDir+"/bridge", lab.BinDir+"/host-local", lab.BinDir+"/portmap")
}

// run starts a sandbox and checks that it answers at an address with the prefix.
func (n node) run(name, prefix string, ports ...*cri.PortMapping) lab.Sandbox {
	n.t.Helper()
	sandbox, err := n.RunSandbox(name, ports...)
	if err != nil || !strings.HasPrefix(sandbox.IP, prefix) {
		n.t.Fatalf("%s got the address %q, want %s...: %v", name, sandbox.IP, prefix, err)
	}
	n.Run(n.t, "busybox", "ping", "-c1", "-W30", sandbox.IP)
	return sandbox
}

func (n node) stop(sandbox lab.Sandbox) {
	n.t.Helper()
	if err := n.StopSandbox(sandbox); err != nil {
		n.t.Fatal(err)
	}
}

func (n node) has(path string) bool {
	_, err := os.Stat(n.Path(path))
	return err == nil
}

func TestSandboxesRunAndStopWhateverBecomesOfTheProvider(t *testing.T) {
	const bridge, provider = "198.1", "10.244.0."
	n := newNode(t, "--fallback-hold=0s")
	if err := n.NetworkReady(); err != nil {
		t.Fatalf("with no provider: %v", err)
	}
	n.stop(n.run("no-provider", bridge))

	n.installProvider()
	n.stop(n.run("provider", provider))
	orphan := n.run("orphan", provider, &cri.PortMapping{HostPort: 8080, ContainerPort: 80})
	if rules := n.Run(t, "iptables-save"); !strings.Contains(rules, "--dport 8080") || !strings.Contains(rules, orphan.ID) {
		t.Fatalf("the host port has no rule:\n%s", rules)
	}

	n.removeProviderBinaries()
	n.stop(orphan)
	if rules := n.Run(t, "iptables-save"); strings.Contains(rules, orphan.ID) || len(n.Leases()) > 0 {
		t.Errorf("left behind: the leases %q, or rules in\n%s", n.Leases(), rules)
	}
	n.stop(n.run("binary-gone", bridge))
}
