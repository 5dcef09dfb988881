// Package handover decides which pods leave the network that they are on, and
// when. It calls nothing: its user reads the node and the API, and evicts.
package handover

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Annotation is "false" on a pod that must not be evicted, and "true" on one
// whose controller, although unknown here, will recreate it.
const Annotation = "cni-backstop.github.io/handover"

// Attachment is a live sandbox of the node.
type Attachment struct {
	ContainerID string
	// Pod is "namespace/name". UID is empty if the runtime does not pass it.
	Pod, UID string
	Network  string
	// Stranded means that it is not on the network where it belongs.
	Stranded bool
}

// Entry is a stranded pod.
type Entry struct {
	Attachment
	// Object is nil if the API server does not know the pod.
	Object *corev1.Pod
	// Stay says why the pod is left alone. It is empty for a pod to move.
	Stay string
}

// Plan lists the stranded pods in the order of eviction. Those that are not
// ready come first: they serve nobody, and make the cheapest trial of the provider.
func Plan(attachments []Attachment, pods []corev1.Pod) []Entry {
	byName := make(map[string]*corev1.Pod, len(pods))
	for i := range pods {
		byName[pods[i].Namespace+"/"+pods[i].Name] = &pods[i]
	}
	var entries []Entry
	listed := map[[2]string]bool{}
	for _, a := range attachments {
		if id := [2]string{a.Pod, a.UID}; a.Stranded && !listed[id] {
			listed[id] = true
			pod := byName[a.Pod]
			// The runtime knows a static pod by another UID than the API server does.
			if pod != nil && a.UID != "" && a.UID != string(pod.UID) && !isStatic(pod) {
				pod = nil
			}
			entries = append(entries, Entry{Attachment: a, Object: pod, Stay: reasonToStay(pod)})
		}
	}
	rank := func(e Entry) int {
		if e.Object != nil && isReady(e.Object) {
			return 1
		}
		return 0
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Pod, b.Pod)) })
	return entries
}

var (
	job         = schema.GroupKind{Group: "batch", Kind: "Job"}
	recreatings = []schema.GroupKind{
		{Group: "apps", Kind: "ReplicaSet"}, {Group: "apps", Kind: "StatefulSet"},
		{Group: "apps", Kind: "DaemonSet"}, {Kind: "ReplicationController"},
	}
)

func reasonToStay(pod *corev1.Pod) string {
	if pod == nil {
		return "the API server does not list it on this node"
	}
	owner := metav1.GetControllerOf(pod)
	choice, chosen := pod.Annotations[Annotation]
	switch {
	case isStatic(pod):
		return "it is a static pod, which an eviction does not restart"
	case chosen && choice != "true":
		// A misspelt "false" must not cost anyone a pod.
		return "it opts out by the annotation " + Annotation
	case owner == nil:
		return "no controller would recreate it"
	case pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
		return "it has finished"
	}
	switch kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind(); {
	case kind == job:
		return "it belongs to a Job, and is left to finish"
	case chosen || slices.Contains(recreatings, kind):
		return ""
	default:
		return fmt.Sprintf("its %s may not recreate it; if it does, annotate the pod with %s=true", owner.Kind, Annotation)
	}
}

func isStatic(pod *corev1.Pod) bool {
	_, mirrored := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirrored
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
