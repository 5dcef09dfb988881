//go:build e2e

package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cni-backstop/backstop/test/internal/advice"
	"github.com/cni-backstop/backstop/test/internal/binaries"
	"github.com/cni-backstop/backstop/test/internal/lab"
)

// bareNode is a runtime with a provider and no kubelet, for what install does with the runtime itself.
type bareNode struct {
	*lab.Node
	t   *testing.T
	ctl string
}

func startBare(t *testing.T, flavour string) bareNode {
	t.Helper()
	if !slices.Contains(strings.Fields(*runtimes), flavour) {
		return bareNode{}
	}
	t.Parallel()
	ctl, err := binaries.Ctl()
	if err == nil {
		_, err = binaries.Backstop()
	}
	n := bareNode{lab.Start(t, lab.Options{}.WithRuntime(t, flavour)), t, ctl}
	n.must(err)
	n.addPlugins()
	n.WriteFile(t, lab.ConfDir+"/20-acme.conflist", `{"cniVersion": "1.0.0", "name": "acme", "plugins": [
		{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.1.0.0/24"}}]}`)
	n.AwaitNetwork(t, "acme")
	return n
}

func (n bareNode) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n bareNode) addPlugins() {
	n.InstallPlugins(n.t, referenceDir+"/ptp", referenceDir+"/host-local", referenceDir+"/loopback")
}

func (n bareNode) start(name string) lab.Sandbox {
	n.t.Helper()
	pod, err := n.RunSandbox(name)
	if err != nil || !strings.HasPrefix(pod.IP, "10.1.0.") {
		n.t.Fatalf("%s has the address %q: %v", name, pod.IP, err)
	}
	return pod
}

// stopProtected stops pods as only Backstop can: with their provider's binaries gone.
func (n bareNode) stopProtected(pods ...lab.Sandbox) {
	n.t.Helper()
	n.Remove(n.t, lab.BinDir+"/ptp", lab.BinDir+"/host-local")
	for _, pod := range pods {
		if n.must(n.StopSandbox(pod)); slices.Contains(n.Leases(), "acme/"+pod.IP) {
			n.t.Fatalf("the lease of %s is left", pod.IP)
		}
	}
	n.addPlugins()
	if debts := n.Run(n.t, n.ctl, "debts"); !strings.Contains(debts, "No debts") {
		n.t.Fatalf("the provider's own DEL did not run:\n%s", debts)
	}
}

func (n bareNode) mustHaveAddresses(pods ...lab.Sandbox) {
	n.t.Helper()
	for _, pod := range pods {
		status, err := n.CRI.PodSandboxStatus(n.t.Context(), &cri.PodSandboxStatusRequest{PodSandboxId: pod.ID})
		if ip := status.GetStatus().GetNetwork().GetIp(); ip != pod.IP {
			n.t.Fatalf("a pod had %s, and has %q: %v", pod.IP, ip, err)
		}
	}
}

// follow runs a command, and takes the steps that it prints.
func (n bareNode) follow(args ...string) {
	n.t.Helper()
	n.must(advice.Operator{
		Read:  func(path string) string { data, _ := os.ReadFile(n.Path(path)); return string(data) },
		Write: func(path, text string) { n.WriteFile(n.t, path, text) },
		Run: func(command string) {
			if strings.HasPrefix(command, "systemctl restart ") {
				n.RestartRuntime(n.t)
			} else {
				n.Run(n.t, "sh", "-c", strings.Replace(command, "backstopctl", n.ctl, 1))
			}
		},
	}.Follow(n.Run(n.t, append([]string{n.ctl}, args...)...)))
}

func (n bareNode) mustBeClean() {
	n.t.Helper()
	left := n.Run(n.t, "sh", "-c", `find /etc/cni /etc/crio /etc/containerd /opt/cni /var/lib/cni -name '*backstop*' 2>/dev/null; true`)
	if left != "" {
		n.t.Fatalf("Backstop has left:\n%s", left)
	}
}

func TestInstallOnContainerd2(t *testing.T) {
	n := startBare(t, "containerd2")
	if n.Node == nil {
		return
	}
	// STATUS would make the node NotReady, and so have its running pods evicted.
	older := n.start("older")
	n.Remove(t, lab.BinDir+"/ptp")
	if _, err := n.Try(n.ctl, "install", "--fallback-when", "never"); err == nil || !strings.Contains(err.Error(), "Everything was put back") {
		t.Fatalf("an install that leaves the network less ready: %v", err)
	}
	n.mustBeClean()
	n.must(n.NetworkReady())
	n.addPlugins()

	const config = "/etc/containerd/config.toml"
	n.WriteFile(t, config, "imports = ['/etc/containerd/conf.d/*.toml']\n"+n.ReadFile(t, config))
	n.follow("install", "--runtime-conf-dir", privateDir, "--configure-runtime")
	n.stopProtected(older, n.start("newer"))
	last := n.start("last")
	n.follow("uninstall")
	n.mustBeClean()
	n.must(n.StopSandbox(last))
	if leases := n.Leases(); len(leases) > 0 {
		t.Errorf("leases are left: %q", leases)
	}
}

func TestInstallOnCRIO(t *testing.T) {
	n := startBare(t, "crio")
	if n.Node == nil {
		return
	}
	// CRI-O passes over the first conf, and is told to pass over the second.
	n.WriteFile(t, lab.ConfDir+"/05-torn.conflist", "{")
	n.WriteFile(t, lab.ConfDir+"/10-stock.conf", `{"cniVersion": "1.0.0", "name": "stock", "type": "ptp", "ipam": {"type": "host-local", "subnet": "10.85.0.0/16"}}`)
	n.WriteFile(t, "/etc/crio/crio.conf.d/99-site.conf", "[crio.network]\ncni_default_network = 'acme'\n")
	n.RestartRuntime(t)
	first, second, third := n.start("first"), n.start("second"), n.start("third")

	// Older pods are protected before the runtime is pointed at Backstop, and a restart then is harmless.
	n.Run(t, n.ctl, "install", "--runtime-conf-dir", privateDir)
	n.RestartRuntime(t)
	n.mustHaveAddresses(first, second, third)
	n.stopProtected(first)
	between := n.start("between")
	n.follow("install", "--runtime-conf-dir", privateDir)
	n.mustHaveAddresses(second, third, between)
	n.stopProtected(second, between)

	newer := n.start("newer")
	n.Run(t, n.ctl, "disable")
	meanwhile := n.start("meanwhile")
	n.RestartRuntime(t)
	n.mustHaveAddresses(third, newer, meanwhile)
	n.Run(t, n.ctl, "enable")
	n.stopProtected(meanwhile)

	n.follow("uninstall")
	n.mustBeClean()
	n.mustHaveAddresses(third, newer)
	for _, pod := range []lab.Sandbox{third, newer, n.start("after")} {
		n.must(n.StopSandbox(pod))
	}
	if leases := n.Leases(); len(leases) > 0 {
		t.Errorf("leases are left: %q", leases)
	}
}
