//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/cni-backstop/backstop/test/internal/lab"
)

// flannelToPTP: two nodes change provider and keep their pod CIDRs, and a client of
// the Service red is never answered by blue. red holds the first address on each
// node, which ptp would give to blue, the first to move.
func flannelToPTP(a *site) {
	b := a.withNode(a.Name + "-b")
	for s, peer := range map[*site]*site{a: b, b: a} {
		s.Run(s.t, "ip", "route", "add", peer.PodCIDR, "via", peer.IP)
		s.installBackstop()
	}
	a.startAgent()
	a.startServer("red")
	early := a.awaitOnBridge(a.server("red"))

	// As flannel does, bring the files first and the sign of life later.
	a.installFlannelFiles()
	a.awaitCondition(providerCondition, "False ProviderNotReady", "subnet.env")
	a.awaitEvent(a.Name, "HandoverPaused", "subnet.env")
	a.mustBeUntouched(early)
	b.installFlannelFiles()
	for _, s := range []*site{a, b} {
		s.WriteFile(s.t, "/run/flannel/subnet.env", "FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_MTU=1500\nFLANNEL_IPMASQ=true\n"+
			"FLANNEL_SUBNET="+strings.Replace(s.PodCIDR, "0/24", "1/24", 1)+"\n")
	}
	b.startServer("red")
	for _, s := range []*site{a, b} {
		s.awaitOnProvider(s.server("red"))
		s.startServer("blue")
	}
	a.awaitOnProvider(a.server("blue"))
	b.awaitOnProvider(b.server("blue"))

	answers := a.askService("red")
	for _, s := range []*site{a, b} {
		s.migrateToPTP()
	}
	// Both of red's new pods answer, so the client has seen the whole migration.
	a.await("the new pods answer", func() error {
		return contains(answers(), a.pods(a.server("red"))[0].Name, b.pods(b.server("red"))[0].Name)
	})
	all := answers()
	a.t.Logf("the client got %d answers", strings.Count(all, "\n"))
	if wrong := strings.Count(all, "blue"); wrong > 0 {
		a.t.Errorf("blue gave %d of red's answers", wrong)
	}
}

func (s *site) installFlannelFiles() {
	s.installReference("bridge", "host-local")
	s.InstallPlugins(s.t, inRepository(".cache/e2e/flannel/bin/flannel"))
	s.WriteFile(s.t, lab.ConfDir+"/10-flannel.conflist",
		`{"cniVersion": "0.3.1", "name": "cbr0", "plugins": [{"type": "flannel", "delegate": {"isDefaultGateway": true}}]}`)
}

func (s *site) server(colour string) string { return colour + "-" + s.Name }

// startServer runs a pod that answers with its name. It serves through its grace
// period, in which kube-proxy stops sending to its address.
func (s *site) startServer(colour string) {
	s.startController("Deployment", s.server(colour), running("hostname >/tmp/index.html; exec httpd -f -h /tmp"), func(pod *corev1.PodTemplateSpec) {
		pod.Labels["colour"], pod.Spec.TerminationGracePeriodSeconds = colour, new(int64(3))
	})
}

// askService keeps asking a Service from the node, and returns a function that gives the answers so far.
func (s *site) askService(colour string) (answers func() string) {
	s.cluster.Apply(s.t, fmt.Sprintf(`---
{apiVersion: v1, kind: Service, metadata: {name: %s, namespace: %s}, spec: {selector: {colour: %[1]s}, ports: [{port: 80}]}}`, colour, s.namespace))
	ip := s.kubectl("get", "service", colour, "--output=jsonpath={.spec.clusterIP}")
	s.WriteFile(s.t, "/run/answers", "")
	s.t.Cleanup(s.Daemon(s.t, "sh", "-c", `while sleep 0.1; do timeout 1 busybox wget -qO- "http://$0" >>/run/answers; done`, ip))
	answers = func() string { return s.ReadFile(s.t, "/run/answers") }
	s.await("the Service answers", func() error { return contains(answers(), colour) })
	return answers
}

func (s *site) migrateToPTP() {
	before := s.pods(s.server("red"))[0]
	s.installReference("ptp")
	s.WriteFile(s.t, lab.ConfDir+"/05-next.conflist", fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "next", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": %q, "routes": [{"dst": "0.0.0.0/0"}]}}]}`, s.PodCIDR))
	_, err := s.ctl("handover")
	s.must(err)
	_, err = s.ctl("handover", "--all", "--remove-bridge", "lan0")
	s.must(contains(fmt.Sprint(err), "no bridge"))
	s.mustBeUntouched(before)

	out, err := s.Try("sh", "-c", `"$0" handover --all --remove-bridge cni0 2>&1`, inRepository("bin/backstopctl"))
	warning, _, _ := strings.Cut(out, "\n")
	s.must(errors.Join(err, contains(warning, "overlap", s.PodCIDR, "cbr0"), contains(out, before.Name)))
	s.awaitOnProvider(s.server("red"))
	s.awaitOnProvider(s.server("blue"))
	if leases := strings.Join(s.Leases(), " "); strings.Count(leases, "next/") != 2 || strings.Contains(leases, "cbr0") || s.has("/sys/class/net/cni0") {
		s.t.Errorf("the leases are %s, and cni0 exists: %t", leases, s.has("/sys/class/net/cni0"))
	}
}
