//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cni-backstop/backstop/test/internal/lab"
)

// CRI-O deletes a pod with the conf that attached it, and after a restart
// learns each pod's address anew, through CHECK on the default network.
var crioScenarios = []scenario{
	{name: "uninstall", run: crioUninstall, on: []string{"crio"}},
	{name: "uninstall-pinned", run: crioUninstallPinned, on: []string{"crio"}},
	{name: "restart-without-provider", run: crioRestartWithoutProvider, on: []string{"crio"}},
	{name: "older-pods", run: crioOlderPods, on: []string{"crio"}},
}

// pinnedDropIn is what the first release shipped.
const pinnedDropIn = `[crio.network]
network_dir = "/etc/cni/backstop.d"
cni_default_network = "backstop"
`

// crioUninstall: Backstop is installed and removed under live pods, by the manual.
func crioUninstall(s *site) {
	older := s.startOnProvider("older")
	s.mustKeepSandboxes(func() { s.installBackstop() })
	newer := s.startOnProvider("newer")
	s.uninstallFromCRIO(older, newer)
}

// crioUninstallPinned: the same on a node whose drop-in names Backstop's network.
func crioUninstallPinned(s *site) {
	s.installProvider()
	s.run("install", "--runtime-conf-dir", privateDir)
	s.WriteFile(s.t, crioDropIn, pinnedDropIn)
	s.RestartRuntime(s.t)
	first := s.startOnProvider("first")

	s.must(contains(s.run("uninstall"), "restart"))
	second := s.startOnProvider("second")
	s.mustKeepSandboxes(func() { s.RestartRuntime(s.t) })
	s.uninstallFromCRIO(first, second)
}

func (s *site) uninstallFromCRIO(pods ...corev1.Pod) {
	s.must(contains(s.run("uninstall"), "restart"))
	s.AwaitNetwork(s.t, "acme")
	pods = append(pods, s.startOnProvider("before-restart"))
	s.mustKeepSandboxes(func() { s.RestartRuntime(s.t) })
	s.run("uninstall")
	for _, path := range []string{crioDropIn, privateDir, lab.BinDir + "/backstop"} {
		if s.has(path) {
			s.t.Errorf("%s is still there", path)
		}
	}
	for _, pod := range append(pods, s.startOnProvider("after-restart")) {
		s.mustBeUntouched(pod)
		s.delete(pod.Name)
	}
	s.awaitNoLeak()
}

// crioRestartWithoutProvider: CRI-O restarts while the provider's binaries are away.
func crioRestartWithoutProvider(s *site) {
	s.installBackstop()
	web := s.startOnProvider("web")
	s.Remove(s.t, under(lab.BinDir, providerPlugins)...)
	s.mustKeepSandboxes(func() { s.RestartRuntime(s.t) })
	s.mustBeUntouched(web)
	s.awaitAPIService(web)
	s.delete("web")
	s.awaitNoLeak()
}

// crioOlderPods: the provider goes under pods that CRI-O attached without Backstop.
func crioOlderPods(s *site) {
	s.startOnProvider("control")
	s.startOnProvider("older")
	s.Remove(s.t, under(lab.BinDir, providerPlugins)...)
	s.delete("control")
	s.await("the pod is gone", s.gone("control"))
	if leases := s.Leases(); len(leases) != 2 {
		s.t.Fatalf("leases = %q: without Backstop, CRI-O no longer leaks", leases)
	}
	s.installProvider()
	s.AwaitNetwork(s.t, "acme")
	address := s.pods("older")[0].Status.PodIP

	s.installBackstop()
	s.removeProvider()
	s.delete("older")
	s.await("the older pod is gone, and its lease too", func() error {
		if contains(fmt.Sprint(s.Leases()), "acme/"+address) == nil {
			return errors.New("the lease is held")
		}
		return s.gone("older")()
	})
}

// startOnProvider starts a pod on the provider "acme", which it installs if need be.
func (s *site) startOnProvider(app string) corev1.Pod {
	s.t.Helper()
	if !s.has(providerConf) {
		s.installProvider()
	}
	s.startPod(app)
	return s.awaitOnProvider(app)
}

// addresses maps each ready sandbox that has an address to it.
func (s *site) addresses() map[string]string {
	s.t.Helper()
	ready := &cri.PodSandboxFilter{State: &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_READY}}
	sandboxes, err := s.CRI.ListPodSandbox(s.t.Context(), &cri.ListPodSandboxRequest{Filter: ready})
	s.must(err)
	addresses := map[string]string{}
	for _, sandbox := range sandboxes.GetItems() {
		status, err := s.CRI.PodSandboxStatus(s.t.Context(), &cri.PodSandboxStatusRequest{PodSandboxId: sandbox.GetId()})
		s.must(err)
		if ip := status.GetStatus().GetNetwork().GetIp(); ip != "" {
			addresses[sandbox.GetMetadata().GetName()+" "+sandbox.GetId()] = ip
		}
	}
	return addresses
}

// mustKeepSandboxes checks that no pod loses its sandbox or its address through a change.
// The kubelet replaces a sandbox without an address only at its own next start, so it is restarted.
func (s *site) mustKeepSandboxes(change func()) {
	s.t.Helper()
	before := s.addresses()
	change()
	s.RestartKubelet(s.t)
	s.startPod("witness", func(pod *corev1.PodTemplateSpec) { pod.Spec.HostNetwork = true })
	s.await("the kubelet is at work again", s.runsIn("witness", s.IP+"/32"))
	s.kubectl("delete", "pod", "witness")
	if after := s.addresses(); len(before) == 0 || !maps.Equal(before, after) {
		s.t.Fatalf("the sandboxes were %q, and are %q", before, after)
	}
}
