//go:build e2e

package ship

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/lab"
	"github.com/cni-backstop/backstop/test/internal/need"
)

const dnsLike = `apiVersion: apps/v1
kind: Deployment
metadata: {name: dns}
spec:
  selector: {matchLabels: {app: dns}}
  template:
    metadata: {labels: {app: dns}}
    spec:
      terminationGracePeriodSeconds: 1
      containers: [{name: dns, image: "` + lab.BusyboxImage + `"}]
`

// minikube copies regular files with their modes, and nothing else.
const syncFiles = `cd "$0"; find . -type f | while read -r file; do
	install -D -m "$(stat -c %a "$file")" "$file" "/$file"
done`

func TestMinikubeTree(t *testing.T) {
	t.Parallel()
	kubeDir := filepath.Dir(need.Program(t, "kube-apiserver"))
	files := filepath.Join(t.TempDir(), ".minikube", "files")
	run(t, unpack(t, runtime.GOARCH), `./backstopctl install --distro minikube --root "$1" --with-agent`, files)

	cluster := lab.StartCluster(t, kubeDir)
	node := cluster.Join(t, lab.Options{Name: "minikube", Overlays: []string{"/usr"}})
	// With --cni=false, minikube leaves its image's stock conf in place.
	installReference(t, node, "ptp", "host-local")
	node.WriteFile(t, lab.ConfDir+"/87-podman-bridge.conflist", providerConf("podman", "10.244.0.0/16"))
	node.Run(t, "sh", "-ec", syncFiles, files)

	kubelet := unit(node.Run(t, "sh", "-c", "cat /etc/systemd/system/kubelet.service.d/*.conf"))
	check(t, kubelet.runOnce(t, node, "ExecStartPre"))
	for _, wanted := range kubelet.values("Wants") {
		unit(node.ReadFile(t, "/etc/systemd/system/"+wanted)).start(t, node)
	}
	node.AwaitNetwork(t, "backstop")

	cluster.Apply(t, dnsLike)
	awaitPodIn(t, cluster, fallbackRange)
	installProvider(t, node, "10-provider.conflist")
	awaitPodIn(t, cluster, providerRange)
}

func awaitPodIn(t *testing.T, cluster *lab.Cluster, subnet string) {
	t.Helper()
	lab.Eventually(t, patience, "the only pod runs in "+subnet, func() error {
		out, err := cluster.Kubectl("get", "pods", "--field-selector=status.phase=Running", "-o", "jsonpath={.items[*].status.podIP}")
		if err == nil && !within(strings.TrimSpace(out), subnet) {
			return fmt.Errorf("running pods have the addresses %q", out)
		}
		return err
	})
}
