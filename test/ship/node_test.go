//go:build e2e

package ship

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/cni-backstop/backstop/test/internal/binaries"
	"github.com/cni-backstop/backstop/test/internal/lab"
)

const (
	ownConf        = lab.ConfDir + "/00-backstop.conflist"
	ownBinary      = lab.BinDir + "/backstop"
	privateDir     = "/etc/cni/backstop.d"
	containerdToml = "/etc/containerd/config.toml"

	fallbackRange = "198.18.0.0/15"
	providerRange = "10.77.0.0/24"

	patience = 2 * time.Minute
)

// providerConf is the network of a provider made of reference plugins.
func providerConf(name, subnet string) string {
	return fmt.Sprintf(`{"cniVersion": "0.3.1", "name": %q, "plugins": [
		{"type": "ptp", "ipam": {"type": "host-local", "subnet": %q, "routes": [{"dst": "0.0.0.0/0"}]}}]}`, name, subnet)
}

// startNode starts a node that packages may be installed on.
func startNode(t *testing.T) *lab.Node {
	t.Helper()
	return lab.Start(t, lab.Options{Overlays: []string{"/usr"}})
}

func installReference(t *testing.T, node *lab.Node, names ...string) {
	t.Helper()
	dir, err := binaries.Reference()
	check(t, err)
	for _, name := range names {
		node.InstallPlugins(t, filepath.Join(dir, name))
	}
}

func installProvider(t *testing.T, node *lab.Node, file string) {
	t.Helper()
	installReference(t, node, "ptp", "host-local")
	node.WriteFile(t, lab.ConfDir+"/"+file, providerConf("provider", providerRange))
}

// startPod starts a pod that must get an address in subnet and answer on it.
func startPod(t *testing.T, node *lab.Node, name, subnet string) lab.Sandbox {
	t.Helper()
	pod, err := node.RunSandbox(name)
	check(t, err)
	if !within(pod.IP, subnet) {
		t.Fatalf("pod %s has the address %q, want one in %s", name, pod.IP, subnet)
	}
	node.Run(t, "busybox", "ping", "-c", "1", "-W", "10", pod.IP)
	return pod
}

func within(ip, subnet string) bool {
	addr, err := netip.ParseAddr(ip)
	return err == nil && netip.MustParsePrefix(subnet).Contains(addr)
}

// podRunsOnTheBridge is the least that an installed Backstop does.
func podRunsOnTheBridge(t *testing.T, node *lab.Node) {
	t.Helper()
	node.AwaitNetwork(t, "backstop")
	check(t, node.StopSandbox(startPod(t, node, "early", fallbackRange)))
}

// podOutlivesItsProvider shows that Backstop is in the path: without it, this pod could not stop.
func podOutlivesItsProvider(t *testing.T, node *lab.Node, subnet string) {
	t.Helper()
	pod := startPod(t, node, "served", subnet)
	node.Remove(t, lab.BinDir+"/ptp", lab.BinDir+"/host-local")
	check(t, node.StopSandbox(pod))
	if leases := node.Leases(); len(leases) > 0 {
		t.Errorf("leases are left: %q", leases)
	}
}

// bridgeIsOff checks the setting that assets for clusters of many nodes ship with.
func bridgeIsOff(t *testing.T, node *lab.Node) {
	t.Helper()
	node.AwaitNetwork(t, "backstop")
	if _, err := node.RunSandbox("refused"); err == nil || !strings.Contains(err.Error(), "fallback.when") {
		t.Fatalf("a pod with no provider: %v; want a refusal that names fallback.when", err)
	}
}

func isContainerd1(t *testing.T, node *lab.Node) bool {
	t.Helper()
	return strings.HasPrefix(node.ContainerdVersion(t), "1.")
}

// A setting is a value in containerd's configuration, by its path of keys.
type setting struct {
	path  []string
	value any
}

// configureContainerd restarts containerd with its configuration in the
// format of its own version, and with the settings.
func configureContainerd(t *testing.T, node *lab.Node, settings ...setting) {
	t.Helper()
	text := node.ReadFile(t, containerdToml)
	if !isContainerd1(t, node) {
		text = node.Run(t, "containerd", "config", "migrate")
	}
	var config map[string]any
	check(t, toml.Unmarshal([]byte(text), &config))
	for _, s := range settings {
		table, last := config, len(s.path)-1
		for _, key := range s.path[:last] {
			if table[key] == nil {
				table[key] = map[string]any{}
			}
			table = table[key].(map[string]any)
		}
		table[s.path[last]] = s.value
	}
	data, err := toml.Marshal(config)
	check(t, err)
	node.WriteFile(t, containerdToml, string(data))
	node.RestartContainerd(t)
}
