//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/cni-backstop/backstop/test/internal/lab"
	"github.com/cni-backstop/backstop/test/internal/need"
)

// No registry serves Calico, Multus or Weave. These scenarios take them from -providers.

func (s *site) unserved(name string) string {
	s.t.Helper()
	return need.Program(s.t, filepath.Join(*providerDir, name))
}

// defineSecondNetwork returns an option that has Multus give a pod a second interface.
func (s *site) defineSecondNetwork() podOption {
	s.defineResources("k8s.cni.cncf.io", "v1", "Namespaced", map[string]string{"NetworkAttachmentDefinition": "network-attachment-definitions"})
	const second = `{"cniVersion": "0.3.1", "name": "second", "type": "bridge", "bridge": "second0", "ipam": {"type": "host-local", "subnet": "10.250.0.0/24"}}`
	s.await("the second network is defined", func() error {
		return s.cluster.TryApply(s.t, fmt.Sprintf(`---
{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinition, metadata: {name: second, namespace: %s}, spec: {config: %q}}`, s.namespace, second))
	})
	return func(pod *corev1.PodTemplateSpec) {
		pod.Annotations = map[string]string{"k8s.v1.cni.cncf.io/networks": "second"}
	}
}

// multusConf is what thin Multus's installer makes of the first conf that it finds.
func multusConf(first string) string {
	return fmt.Sprintf(`{"cniVersion": "0.3.1", "name": "multus-cni-network", "type": "multus", "kubeconfig": %q, "delegates": [%s]}`, providerKubeconfig, first)
}

// multusAdoptsBackstop: Multus is installed after Backstop, and takes Backstop's conf for the provider's.
func multusAdoptsBackstop(s *site) {
	program, second := s.unserved("multus"), s.defineSecondNetwork()
	up, _ := s.apiAccess()
	up()
	s.installProvider()
	s.installBackstop()
	s.startPod("older")
	s.awaitOnProvider("older")

	s.InstallPlugins(s.t, program)
	s.WriteFile(s.t, lab.ConfDir+"/00-multus.conf", multusConf(s.ReadFile(s.t, backstopConf)))
	for _, app := range []string{"first", "last"} {
		s.startPod(app, second)
		s.awaitAPIService(s.awaitOnProvider(app))
		s.must(contains(s.kubectl("exec", app, "--", "ip", "address", "show", "net1"), "10.250.0."))
	}
	s.delete("older", "first")
	s.await("both pods are gone", s.gone("older", "first"))
	if len(s.leased("acme")) != 1 || len(s.leased("second")) != 1 {
		s.t.Fatalf("one pod holds the leases %q", s.Leases())
	}

	s.Remove(s.t, lab.BinDir+"/multus")
	s.delete("last")
	s.await("a pod terminates without Multus", s.gone("last"))
	s.awaitNoLeak()
	s.must(s.owesNothing())
	if attachments := s.status().Attachments; len(attachments) > 0 {
		s.t.Errorf("Backstop still has %v", attachments)
	}
}

// multus is thin Multus in front of Calico, and gives each pod a second interface.
func multus(s *site) realProvider {
	program := s.unserved("multus")
	p := calico(s)
	maps.Copy(p.programs, programs(program, "bridge", "host-local"))
	p.confFile, p.conf, p.refusal = "00-multus.conf", multusConf(p.conf), "Multus"
	p.podOptions = []podOption{s.defineSecondNetwork()}
	first := p.books
	p.books = func() []string {
		addresses := first()
		if leases := s.leased("second"); len(leases) != len(addresses) {
			return append(addresses, fmt.Sprint("and on the second network ", leases))
		}
		return addresses
	}
	return p
}

// weave is Weave Net's plugin. The real router needs dummy links, which a kernel
// may lack, so a stand-in makes its bridge and answers for its IPAM.
func weave(s *site) realProvider {
	router := s.newStandIn()
	api := http.NewServeMux()
	api.HandleFunc("POST /ip/{id}", func(w http.ResponseWriter, r *http.Request) {
		address := router.nextAddress()
		router.hold(r.PathValue("id"), address)
		_, _ = fmt.Fprintf(w, "%s/%d", address, router.subnet.Bits())
	})
	api.HandleFunc("DELETE /ip/{id}", func(w http.ResponseWriter, r *http.Request) {
		if id := r.PathValue("id"); !router.knows(id) {
			http.Error(w, "Delete: no addresses for "+id, http.StatusBadRequest)
		}
		router.release(r.PathValue("id"))
	})
	return realProvider{
		programs: programs(s.unserved("weave-net"), "portmap"),
		confFile: "10-weave.conflist",
		conf: `{"cniVersion": "0.3.0", "name": "weave", "plugins": [
			{"type": "weave-net"}, {"type": "portmap", "capabilities": {"portMappings": true}}]}`,
		up: func() {
			if !s.has("/sys/class/net/weave") {
				s.Run(s.t, "sh", "-ec", `ip link add weave up type bridge; ip address add "$0/24" dev weave`, router.gateway())
			}
			router.start(s.Listen(s.t, "127.0.0.1:6784"), api)
		},
		down:    router.stop,
		refusal: "unable to allocate IP address",
		books:   router.addresses,
	}
}

// weaveWithoutRouter: Weave's files are there and its router is not, and by the time of teardown its plugin is gone.
func weaveWithoutRouter(s *site) {
	p := weave(s)
	s.installReference("loopback")
	s.deploy(p)
	s.awaitCondition(corev1.NodeReady, "True")
	s.startPod("early")
	s.awaitEvent("early", "FailedCreatePodSandBox", p.refusal)
	s.Remove(s.t, lab.BinDir+"/weave-net")
	s.deleteAfterFailedSetUp("early", "failed to find plugin")

	s.installBackstop("--ready-file=auto", "--teardown-patience=2s")
	s.await("the stuck pod is gone", s.gone("early"))
	s.deploy(p)
	s.startPod("web")
	s.awaitAPIService(s.awaitOnBridge("web"))
	s.Remove(s.t, lab.BinDir+"/weave-net")
	s.delete("web")
	s.await("the pod is gone", s.gone("web"))
	s.awaitNoLeak()
}

// calicoComesLate: Calico is installed after the first pods, and writes its conf where the runtime does not look.
func calicoComesLate(s *site) {
	const otherFolder = "/etc/kubernetes/cni/net.d"
	p := calico(s)
	p.up()
	s.startController("Deployment", "web")
	s.installReference("loopback")
	s.copyPrograms(p)
	s.WriteFile(s.t, filepath.Join(otherFolder, p.confFile), p.conf)
	s.awaitEvent("web", "FailedScheduling", "untolerated taint")
	s.awaitCondition(corev1.NodeReady, "False", s.noNetwork())

	s.installBackstop()
	s.startAgent()
	s.awaitAPIService(s.awaitOnBridge("web"))
	s.awaitDiagnosis("ProviderMissing", "no provider conf is in "+lab.ConfDir, otherFolder)

	s.deploy(p)
	s.awaitBooks(p, "web")
	s.await("the bridge is gone", s.hasNoBridge)
}

// calicoKeepsFailing: calico-node never comes up, so every ADD and every DEL fails, and the kubelet loops.
func calicoKeepsFailing(s *site) {
	const refusal = "check that the calico/node container is running"
	p := calico(s)
	p.up()
	s.Remove(s.t, calicoNodename)
	s.installReference("loopback")
	s.deploy(p)
	s.awaitCondition(corev1.NodeReady, "True")
	s.startPod("early")
	s.awaitEvent("early", "FailedCreatePodSandBox", refusal)
	s.deleteAfterFailedSetUp("early", refusal)

	s.installBackstop()
	s.startAgent()
	s.startPod("looping")
	s.startPod("deleted")
	s.awaitCondition(providerCondition, "False", "calico")
	time.Sleep(*loopTime)
	s.awaitEvent("looping", "FailedCreatePodSandBox", refusal)
	s.delete("deleted")
	s.await("pods terminate while Calico fails", s.gone("early", "deleted"))
	s.mustNeverHaveUsedTheBridge()
	calls, err := s.ctl("log")
	s.must(err)
	s.t.Logf("after %v: %d ADDs, %d replays, %d debts, and %s", *loopTime, strings.Count(calls, " ADD "), strings.Count(calls, " REPLAY "),
		len(s.status().Debts), s.Run(s.t, "du", "--summarize", "--human-readable", "/var/lib/cni/backstop"))

	s.WriteFile(s.t, calicoNodename, s.Name)
	s.awaitBooks(p, "looping")
	s.awaitCondition(providerCondition, "True")
	s.await("the debts are paid", s.owesNothing)
	s.delete("looping")
	s.awaitBooks(p)
	s.awaitNoLeak()
}
