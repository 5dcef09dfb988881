//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/cni-backstop/backstop/test/internal/lab"
)

// twoNodes: a service with a pod on each of two nodes moves within its budget, and a Job is left alone.
func twoNodes(a *site) {
	b := a.withNode(a.Name + "-b")
	for _, s := range []*site{a, b} {
		s.installBackstop()
		s.startAgent()
	}
	budgeted := func(pod *corev1.PodTemplateSpec) { pod.Labels["service"] = "web" }
	a.startController("Deployment", "web-a", budgeted)
	b.startController("Deployment", "web-b", budgeted)
	a.startController("Job", "batch", running("until [ -e /tmp/done ]; do sleep 1; done"))
	a.setBudget(2)
	webA, webB, job := a.awaitOnBridge("web-a"), b.awaitOnBridge("web-b"), a.awaitOnBridge("batch")
	if subnet := netip.MustParsePrefix(webA.Status.PodIP + "/24"); subnet.Contains(netip.MustParseAddr(webB.Status.PodIP)) {
		a.t.Errorf("both nodes chose %s", subnet.Masked())
	}

	a.installProvider()
	b.installProvider()
	a.awaitEvent("web-a", "HandoverBlocked", "disruption budget")
	b.awaitEvent("web-b", "HandoverBlocked", "disruption budget")
	a.awaitEvent("batch", "HandoverSkipped", "Job")
	plan, err := a.ctl("handover", "--dry-run")
	a.must(errors.Join(err, contains(plan, webA.Name, job.Name, "left to finish")))
	a.mustBeUntouched(webA)
	b.mustBeUntouched(webB)

	a.setBudget(1)
	a.await("both pods have moved", func() error {
		var pods corev1.PodList
		a.must(a.cluster.API.Get().Namespace(a.namespace).Resource("pods").Param("labelSelector", "service=web").Do(a.t.Context()).Into(&pods))
		if !slices.ContainsFunc(pods.Items, isReady) {
			a.t.Fatal("the service has no ready pod")
		}
		return errors.Join(a.runsIn("web-a", a.PodCIDR)(), b.runsIn("web-b", b.PodCIDR)())
	})
	b.await("the second node's bridge is gone", b.hasNoBridge)

	a.mustBeUntouched(job)
	a.awaitAPIService(job)
	a.kubectl("exec", job.Name, "--", "touch", "/tmp/done")
	a.kubectl("wait", "job/batch", "--for=condition=Complete", "--timeout", patience.String())
	a.await("the first node's bridge is gone", a.hasNoBridge)

	b.migrate("web-b")
}

func (s *site) setBudget(minAvailable int) {
	s.t.Helper()
	s.cluster.Apply(s.t, fmt.Sprintf(`---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web, namespace: %s},
 spec: {minAvailable: %d, selector: {matchLabels: {service: web}}}}`, s.namespace, minAvailable))
}

// migrate replaces the provider. Only `handover --all` moves the old one's pods.
func (s *site) migrate(app string) {
	const subnet = "10.245.0.0/24"
	before := s.pods(app)[0]
	s.WriteFile(s.t, lab.ConfDir+"/05-next.conflist", conflist("next", subnet))
	_, err := s.ctl("handover")
	s.must(err)
	s.mustBeUntouched(before)

	out, err := s.ctl("handover", "--all")
	s.must(errors.Join(err, contains(out, before.Name)))
	s.await(app+" runs on the next provider", s.runsIn(app, subnet))
	if want := []string{"next/10.245.0.2"}; !slices.Equal(s.Leases(), want) {
		s.t.Errorf("leases = %q, want %q", s.Leases(), want)
	}
}
