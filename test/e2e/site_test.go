//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/cni-backstop/backstop/test/internal/lab"
)

const (
	providerCondition = "CNIProviderReady"
	bridgeRange       = "198.18.0.0/15"
)

// site is one scenario's share of the cluster: a node and a namespace.
type site struct {
	host
	cluster            *lab.Cluster
	flavour, namespace string
}

func newSite(t *testing.T, cluster *lab.Cluster, flavour, name string) *site {
	s := (&site{host: host{t: t}, cluster: cluster, flavour: flavour, namespace: name}).withNode(name)
	t.Log(s.RuntimeVersion(t))
	cluster.Apply(t, fmt.Sprintf(`---
{apiVersion: v1, kind: Namespace, metadata: {name: %s}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: %[1]s}}`, name))
	t.Cleanup(func() {
		if t.Failed() {
			objects, _ := cluster.Kubectl("get", "--namespace", name, "pods,events", "--output", "wide")
			t.Log(objects)
		}
	})
	return s
}

// withNode returns a site in the same namespace, on a new node.
func (s *site) withNode(name string) *site {
	other := *s
	other.Node = s.cluster.Join(s.t, lab.Options{Name: name}.WithRuntime(s.t, s.flavour))
	s.t.Cleanup(func() {
		if s.t.Failed() {
			calls, _ := other.ctl("log")
			s.t.Logf("Backstop's calls on %s:\n%s", name, calls)
		}
	})
	return &other
}

func (s *site) kubectl(args ...string) string {
	s.t.Helper()
	out, err := s.cluster.Kubectl(append([]string{"--namespace", s.namespace}, args...)...)
	s.must(err)
	return out
}

func (s *site) pods(app string) []corev1.Pod {
	s.t.Helper()
	var list corev1.PodList
	s.must(s.cluster.API.Get().Namespace(s.namespace).Resource("pods").Param("labelSelector", "app="+app).Do(s.t.Context()).Into(&list))
	return list.Items
}

func (s *site) delete(apps ...string) {
	s.t.Helper()
	selector := "app in (" + strings.Join(apps, ",") + ")"
	s.must(s.cluster.API.Delete().Namespace(s.namespace).Resource("pods").Param("labelSelector", selector).Do(s.t.Context()).Error())
}

func (s *site) gone(apps ...string) func() error {
	return func() error {
		for _, app := range apps {
			if pods := s.pods(app); len(pods) > 0 {
				return fmt.Errorf("%s is %s", pods[0].Name, pods[0].Status.Phase)
			}
		}
		return nil
	}
}

func isReady(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// runsIn is met when the app has one pod, which is ready and has an address in the subnet.
func (s *site) runsIn(app, subnet string) func() error {
	return func() error {
		pods := s.pods(app)
		if len(pods) != 1 {
			return fmt.Errorf("%s has %d pods", app, len(pods))
		}
		ip, _ := netip.ParseAddr(pods[0].Status.PodIP)
		if !isReady(pods[0]) || !netip.MustParsePrefix(subnet).Contains(ip) {
			return fmt.Errorf("%s is %s with the address %q, want it ready in %s", pods[0].Name, pods[0].Status.Phase, pods[0].Status.PodIP, subnet)
		}
		return nil
	}
}

func (s *site) awaitOnProvider(app string) corev1.Pod {
	s.t.Helper()
	s.await(app+" runs on the provider", s.runsIn(app, s.PodCIDR))
	return s.pods(app)[0]
}

func (s *site) awaitOnBridge(app string) corev1.Pod {
	s.t.Helper()
	s.await(app+" runs on the bridge", s.runsIn(app, bridgeRange))
	return s.pods(app)[0]
}

// mustBeUntouched checks that a pod still runs in the sandbox that it had.
func (s *site) mustBeUntouched(before corev1.Pod) {
	s.t.Helper()
	now := s.pods(before.Labels["app"])
	if len(now) != 1 || !isReady(now[0]) || now[0].UID != before.UID ||
		now[0].Status.PodIP != before.Status.PodIP || now[0].Status.ContainerStatuses[0].RestartCount != 0 {
		s.t.Fatalf("%s was disturbed: %+v", before.Name, now)
	}
}

// awaitAPIService waits until the API server answers the pod at its Service address.
func (s *site) awaitAPIService(pod corev1.Pod) {
	s.t.Helper()
	s.await(pod.Name+" reaches the API Service", func() error {
		// The server refuses plain HTTP in plain HTTP, which proves the way there and back.
		out, err := s.cluster.Kubectl("exec", "--namespace", s.namespace, pod.Name, "--",
			"sh", "-c", "timeout 3 wget -O- http://"+lab.APIServiceIP+":443 2>&1 || true")
		return errors.Join(err, contains(out, "400 Bad Request"))
	})
}

// awaitEvent waits for an Event about an object whose name starts with subject.
func (s *site) awaitEvent(subject, reason string, parts ...string) {
	s.t.Helper()
	namespace := s.namespace
	if subject == s.Name {
		namespace = "default"
	}
	s.await(subject+" has the Event "+reason, func() error {
		var list corev1.EventList
		err := s.cluster.API.Get().Namespace(namespace).Resource("events").Param("fieldSelector", "reason="+reason).Do(s.t.Context()).Into(&list)
		var messages []string
		for _, event := range list.Items {
			if strings.HasPrefix(event.InvolvedObject.Name, subject) {
				if contains(event.Message, parts...) == nil {
					return nil
				}
				messages = append(messages, event.Message)
			}
		}
		return errors.Join(err, fmt.Errorf("none of %q says %q", messages, parts))
	})
}

// awaitStuck deletes a pod and waits until the kubelet has failed to end it.
func (s *site) awaitStuck(app, why string) {
	s.t.Helper()
	s.delete(app)
	s.awaitEvent(app, "FailedKillPod", why)
	if s.gone(app)() == nil {
		s.t.Fatalf("%s is not stuck in Terminating", app)
	}
}

func (s *site) node() *corev1.Node {
	s.t.Helper()
	node := &corev1.Node{}
	s.must(s.cluster.API.Get().Resource("nodes").Name(s.Name).Do(s.t.Context()).Into(node))
	return node
}

// condition returns "status reason message", or nothing if the node lacks the condition.
func (s *site) condition(kind corev1.NodeConditionType) string {
	for _, c := range s.node().Status.Conditions {
		if c.Type == kind {
			return fmt.Sprintf("%s %s %s", c.Status, c.Reason, c.Message)
		}
	}
	return ""
}

func (s *site) awaitCondition(kind corev1.NodeConditionType, parts ...string) {
	s.t.Helper()
	s.await(fmt.Sprintf("%s is %s", kind, parts[0]), func() error { return contains(s.condition(kind), parts...) })
}
