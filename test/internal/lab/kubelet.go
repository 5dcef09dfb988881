package lab

import (
	"fmt"
	"syscall"
	"testing"
)

const kubeletConfigFile = "/var/lib/kubelet/config.yaml"

// The kubelet's own API is open because only the cluster's namespaces reach it.
// Images cannot be pulled again, so none may be collected. There is no systemd,
// and limits are not raised, which takes a capability that CI machines may lack.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://%s
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failCgroupV1: false
failSwapOn: false
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 10Mi}
volumePluginDir: /var/lib/flex
nodeStatusUpdateFrequency: 2s
oomScoreAdj: 0
maxOpenFiles: %d
`

// The kubelet writes these machine-wide settings unless they already read as it
// wants, so it is shown plain files in their place.
const maskTunables = `
for tunable in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	file=$(mktemp -p /run/lab)
	echo "${tunable#*=}" >"$file"
	mount --bind "$file" "/proc/sys/${tunable%=*}"
done
echo 1 >/proc/sys/net/ipv4/ip_forward`

func (n *Node) startKubelet(t testing.TB) {
	t.Helper()
	var openFiles syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &openFiles))
	n.WriteFile(t, kubeletConfigFile, fmt.Sprintf(kubeletConfig, n.engine.socket(), openFiles.Max))
	n.Run(t, "sh", "-ec", maskTunables)
	n.runKubelet(t)
}

func (n *Node) runKubelet(t testing.TB) {
	t.Helper()
	n.stopKubelet = n.Daemon(t, "kubelet", "--config", kubeletConfigFile, "--kubeconfig", KubeletConfig, "--node-ip", n.IP, "--v=2")
}

// RestartKubelet restarts the kubelet, which then judges every sandbox anew.
func (n *Node) RestartKubelet(t testing.TB) {
	t.Helper()
	n.stopKubelet()
	n.runKubelet(t)
}
