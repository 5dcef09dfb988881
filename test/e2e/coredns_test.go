//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/cni-backstop/backstop/test/internal/lab"
)

// startCoreDNS runs CoreDNS as a cluster does: as the Deployment and the Service
// "dns", with an account of its own, and ready once it has listed the Services.
func (s *site) startCoreDNS() {
	s.t.Helper()
	s.cluster.Apply(s.t, fmt.Sprintf(`---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: dns, namespace: %[1]s}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: dns-%[1]s},
 rules: [{apiGroups: ["", discovery.k8s.io], resources: [services, namespaces, endpointslices], verbs: [list, watch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: dns-%[1]s},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dns-%[1]s},
 subjects: [{kind: ServiceAccount, name: dns, namespace: %[1]s}]}
---
{apiVersion: v1, kind: Service, metadata: {name: dns, namespace: %[1]s},
 spec: {selector: {app: dns}, ports: [{port: 53, protocol: UDP}]}}`, s.namespace))
	const script = `printf '. {\n errors\n ready\n kubernetes cluster.local\n}\n' >/tmp/Corefile; exec /programs/coredns -conf /tmp/Corefile`
	s.startController("Deployment", "dns", running(script), mounting("/programs", inRepository(".cache/e2e/providers/bin")),
		func(pod *corev1.PodTemplateSpec) {
			pod.Spec.ServiceAccountName, pod.Spec.AutomountServiceAccountToken = "dns", nil
			pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, TimeoutSeconds: 10, ProbeHandler: corev1.ProbeHandler{
				Exec: &corev1.ExecAction{Command: strings.Fields("wget -qO- http://127.0.0.1:8181/ready")},
			}}
		})
}

// awaitDNS waits until the pod gets the address of a Service from the Service "dns".
func (s *site) awaitDNS(client corev1.Pod) {
	s.t.Helper()
	server := s.kubectl("get", "service", "dns", "--output", "jsonpath={.spec.clusterIP}")
	s.await("CoreDNS answers "+client.Name, func() error {
		out, err := s.cluster.Kubectl("exec", "--namespace", s.namespace, client.Name, "--",
			"timeout", "3", "nslookup", "-type=a", "kubernetes.default.svc.cluster.local", server)
		return errors.Join(err, contains(out, "Address: "+lab.APIServiceIP+"\n"))
	})
}
