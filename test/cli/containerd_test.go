package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/cni-backstop/backstop/test/internal/lab"
	"github.com/cni-backstop/backstop/test/internal/need"
)

const masquerading = `{"cniVersion": "1.0.0", "name": "acme-net", "plugins": [{"type": "acme", "ipMasq": true,
	"ipam": {"type": "host-local", "subnet": "10.1.0.0/24"}}]}`

// startWithPod returns a real containerd whose provider is the reference ptp plugin under another name.
func startWithPod(t *testing.T, installFirst bool) (*lab.Node, lab.Sandbox) {
	t.Helper()
	t.Parallel()
	need.Program(t, "iptables")
	n := lab.Start(t, lab.Options{})
	n.InstallPlugins(t, reference+"/loopback", reference+"/host-local")
	n.Run(t, "cp", reference+"/ptp", lab.BinDir+"/acme")
	n.WriteFile(t, lab.ConfDir+"/10-acme.conflist", masquerading)
	n.AwaitNetwork(t, "acme-net")
	if installFirst {
		n.Run(t, ctl, "install")
		n.AwaitNetwork(t, "backstop")
	}
	pod, err := n.RunSandbox("web")
	if err != nil {
		t.Fatal(err)
	}
	if leftovers(t, n) == "" {
		t.Fatal("a running pod shows no trace, so a leak would show none")
	}
	return n, pod
}

func leftovers(t *testing.T, n *lab.Node) string {
	t.Helper()
	const list = `iptables-save | grep CNI-; ip -o link show type veth; ls /var/run/netns; ls /var/lib/cni/results; true`
	return strings.TrimSpace(n.Run(t, "sh", "-c", list) + strings.Join(n.Leases(), "\n"))
}

func TestInstallFreesAPodThatContainerdCannotStop(t *testing.T) {
	n, pod := startWithPod(t, false)
	if out := n.Run(t, ctl, "doctor"); !strings.Contains(out, "No problems found") {
		t.Fatalf("on a sound node:\n%s", out)
	}
	n.Remove(t, lab.BinDir+"/acme")
	if err := n.StopSandbox(pod); err == nil || !strings.Contains(err.Error(), `failed to find plugin "acme"`) {
		t.Fatalf("without its provider the pod stops with %v", err)
	}

	_, err := n.Try(ctl, "doctor")
	for _, want := range []string{"error binary-missing", `binary "acme" is absent`, "error pod-provider-gone", "error sandbox-stuck", "default/web"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("doctor does not say %q: %v", want, err)
		}
	}

	n.Run(t, ctl, "install")
	lab.Eventually(t, 20*time.Second, "the pod stops", func() error { return n.StopSandbox(pod) })
	if left := leftovers(t, n); left != "" {
		t.Errorf("left on the node:\n%s", left)
	}
	if debts := n.Run(t, ctl, "debts"); !strings.Contains(debts, "default/web") {
		t.Errorf("the provider's own DEL is not shown as owed:\n%s", debts)
	}
}

func TestContainerdDeletesAPodAfterUninstall(t *testing.T) {
	n, pod := startWithPod(t, true)
	n.Run(t, ctl, "uninstall")
	n.AwaitNetwork(t, "acme-net")
	if err := n.StopSandbox(pod); err != nil {
		t.Fatal(err)
	}
	n.Run(t, ctl, "uninstall")
	if left := leftovers(t, n) + n.Run(t, "find", "/opt/cni", "/etc/cni", "/var/lib/cni", "-name", "*backstop*"); left != "" {
		t.Errorf("left on the node:\n%s", left)
	}
}

func TestFixFreesOnlyWhatContainerdDoesNotHold(t *testing.T) {
	n, pod := startWithPod(t, false)
	n.WriteFile(t, "/var/lib/cni/networks/acme-net/10.1.0.99", "leaked\r\neth0")
	out := n.Run(t, ctl, "doctor", "--fix")
	if leases := n.Leases(); len(leases) != 1 || leases[0] != "acme-net/"+pod.IP {
		t.Errorf("leases %q remain after:\n%s", leases, out)
	}
}
