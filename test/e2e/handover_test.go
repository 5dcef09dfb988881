//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// twoNodes: a service with a pod on each of two nodes moves within its budget, a Job is
// left alone, and a pod that is named for bootstrap waits until the provider has served another.
func twoNodes(a *site) {
	b := a.withNode(a.Name + "-b")
	a.installBackstop()
	b.installBackstop("--fallback-when=bootstrap", "--fallback-pods="+b.namespace+"/web-*")
	a.startAgent()
	b.startAgent()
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
	b.awaitEvent(b.Name, "HandoverPaused", "keep the bridge")
	b.startPod("proof")
	a.awaitEvent("web-a", "HandoverBlocked", "disruption budget")
	b.awaitEvent("web-b", "HandoverBlocked", "disruption budget")
	a.awaitEvent("batch", "HandoverSkipped", "Job")
	a.awaitEvent(a.Name, "HandoverWithoutLease", "kube-system/backstop-handover")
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
}

func (s *site) setBudget(minAvailable int) {
	s.t.Helper()
	s.cluster.Apply(s.t, fmt.Sprintf(`---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web, namespace: %s},
 spec: {minAvailable: %d, selector: {matchLabels: {service: web}}}}`, s.namespace, minAvailable))
}

// takingTurns: a provider that fails on one node costs the cluster one pod, and a
// replacement that starts elsewhere is no proof of a provider.
func takingTurns(a *site) {
	b := a.withNode(a.Name + "-b")
	inPool := func(pod *corev1.PodTemplateSpec) { pod.Spec.NodeSelector = map[string]string{"pool": a.namespace} }
	a.kubectl("label", "node", a.Name, b.Name, "pool="+a.namespace)
	b.ImportImage(b.t, inRepository("bin/backstop-image.tar"))
	a.helmOn("pool="+a.namespace, "install", "fallback.when=missing")
	a.must(contains(a.runHelm("get", "notes", a.release()), "EVERY pod"))
	a.kubectl("cordon", a.Name)
	for _, app := range []string{"1", "2"} {
		a.startController("Deployment", "pinned"+app, bound)
		b.startController("Deployment", "free"+app, inPool)
	}
	a.awaitOnBridge("pinned1")
	pinned2, free1, free2 := a.awaitOnBridge("pinned2"), b.awaitOnBridge("free1"), b.awaitOnBridge("free2")
	a.kubectl("uncordon", a.Name)
	a.kubectl("cordon", b.Name)

	a.installReference(providerPlugins...)
	a.WriteFile(a.t, providerConf, conflist("acme", "no subnet"))
	a.awaitEvent(a.Name, "HandoverPaused", "replaces "+a.namespace+"/pinned1", "has no network")
	b.installProvider()
	b.await("the second node waits", func() error {
		return contains(a.kubectl("logs", "--selector=app=backstop", "--tail=20"), "it is the turn of node "+a.Name)
	})
	a.mustBeUntouched(pinned2)
	b.mustBeUntouched(free1)

	a.installProvider()
	a.awaitOnProvider("pinned1")
	a.awaitOnProvider("pinned2")
	a.awaitOnProvider("free1")
	b.awaitEvent(b.Name, "HandoverPaused", "as a trial")
	b.mustBeUntouched(free2)

	b.startPod("proof")
	a.awaitOnProvider("free2")
	a.await("no Lease is left", func() error {
		if leases := a.kubectl("get", "leases", "--output=name"); leases != "" {
			return errors.New(leases)
		}
		return nil
	})
}
