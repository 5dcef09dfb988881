package agent

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/kube"
)

const (
	// strictKey is the default for Options.Taint, and repelKey for Options.Repel.
	// Cluster Autoscaler takes a node with the latter's prefix for one that is not ready.
	strictKey = "cni-backstop.github.io/no-provider"
	repelKey  = "ignore-taint.cluster-autoscaler.kubernetes.io/cni-backstop-no-provider"
	// taintValue lets a later run, with another key, know the taint. strictKey has
	// no value, since tolerations may ask for that.
	taintValue = "cni-backstop"

	// installTime is how long a provider that has written its conf may take to
	// finish. The node was Ready in that time without Backstop too.
	installTime = 30 * time.Second
	// entryTime is how long the taint is lifted for a pod, which may not want this node at all.
	entryTime = 30 * time.Second
	// waitingInterval is the least time between two searches for such pods.
	waitingInterval = 10 * time.Second
)

func isOwnTaint(t corev1.Taint) bool {
	return t.Effect == corev1.TaintEffectNoSchedule && (t.Key == strictKey || t.Value == taintValue)
}

// tainter decides whether the node has the taint.
//
// Repelling stands in for the not-ready taint, which Kubernetes takes off a Ready
// node. Providers' pods tolerate that one and know nothing of ours, so ours is
// lifted for a while when such a pod is waiting.
type tainter struct {
	taint         corev1.Taint
	strict, repel bool
	log           *slog.Logger

	// waiting has when each pod or DaemonSet was first seen to wait. It is nil until a search.
	waiting  map[types.UID]time.Time
	searched time.Time
}

func newTainter(opts Options, log *slog.Logger) *tainter {
	key := repelKey
	if opts.Taint {
		key = strictKey
	}
	taint := corev1.Taint{Key: cmp.Or(opts.TaintKey, key), Effect: corev1.TaintEffectNoSchedule}
	if taint.Key != strictKey {
		taint.Value = taintValue
	}
	return &tainter{taint: taint, strict: opts.Taint, repel: opts.Repel, log: log}
}

// isOurs includes a taint of the same key that the node was registered with.
func (t *tainter) isOurs(taint corev1.Taint) bool {
	return isOwnTaint(taint) || (t.strict || t.repel) && taint.MatchTaint(&t.taint)
}

// isWanted is valid even with an error. Until a search has succeeded it is false:
// keeping the provider away does more harm than attracting pods.
func (t *tainter) isWanted(ctx context.Context, client *kube.Client, s *snapshot, now time.Time) (wanted bool, err error) {
	if t.strict {
		return s.report().unschedulable, nil
	}
	if !t.repel || !s.refusesPods() {
		t.searched, t.waiting = time.Time{}, nil
		return false, nil
	}
	if t.waiting == nil && now.Sub(s.confWritten).Abs() < installTime {
		return false, nil
	}
	if now.Sub(t.searched) >= waitingInterval {
		err = t.search(ctx, client, s.bridgePods(), now)
	}
	for _, since := range t.waiting {
		if now.Sub(since) < entryTime {
			return false, err
		}
	}
	return t.waiting != nil, err
}

func (t *tainter) search(ctx context.Context, client *kube.Client, named []string, now time.Time) error {
	pods, err := t.keptAway(ctx, client, named)
	if err != nil {
		return fmt.Errorf("look for pods that the taint would keep from the node: %w", err)
	}
	waiting := map[types.UID]time.Time{}
	for _, pod := range pods {
		if waiting[pod.UID] = t.waiting[pod.UID]; waiting[pod.UID].IsZero() {
			waiting[pod.UID] = now
			t.log.Info("lifting the taint for a pod that needs no provider", "pod", pod.Namespace+"/"+pod.Name)
		}
	}
	t.waiting, t.searched = waiting, now
	return nil
}

// keptAway lists the pods, made or yet to be made, that could run here but for the taint.
func (t *tainter) keptAway(ctx context.Context, client *kube.Client, named []string) ([]corev1.Pod, error) {
	pods, err := client.DaemonPods(ctx)
	if err != nil {
		return nil, err
	}
	more, err := client.UnscheduledHostPods(ctx)
	for _, namespace := range namespacesOf(named) {
		if err == nil {
			pods = append(pods, more...)
			more, err = client.UnscheduledPods(ctx, namespace)
		}
	}
	pods = slices.DeleteFunc(append(pods, more...), func(pod corev1.Pod) bool { return !t.keepsAway(&pod, named) })
	if err != nil || len(pods) == 0 {
		return nil, err
	}
	node, err := client.Node(ctx)
	if err != nil {
		return nil, err
	}
	here, err := client.Pods(ctx)
	if err != nil {
		return nil, err
	}
	present := map[types.UID]bool{}
	for i := range here.Items {
		if owner := metav1.GetControllerOf(&here.Items[i]); owner != nil {
			present[owner.UID] = true
		}
	}
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
		return present[pod.UID] || !labels.SelectorFromSet(pod.Spec.NodeSelector).Matches(labels.Set(node.Labels))
	}), nil
}

func (t *tainter) keepsAway(pod *corev1.Pod, named []string) bool {
	notReady := corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}
	isNamed := slices.ContainsFunc(named, func(glob string) bool {
		matches, _ := path.Match(glob, pod.Namespace+"/"+pod.Name) // The settings have checked each glob.
		return matches
	})
	return !tolerates(pod, t.taint) && (isNamed || pod.Spec.HostNetwork && tolerates(pod, notReady))
}

func tolerates(pod *corev1.Pod, taint corev1.Taint) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return cmp.Or(t.Effect, taint.Effect) == taint.Effect && cmp.Or(t.Key, taint.Key) == taint.Key &&
			(t.Operator == corev1.TolerationOpExists || t.Value == taint.Value)
	})
}

// namespacesOf returns the namespaces that globs can match, or "" for all.
func namespacesOf(globs []string) (namespaces []string) {
	for _, glob := range globs {
		namespace, _, _ := strings.Cut(glob, "/")
		if strings.ContainsAny(namespace, `*?[\`) {
			return []string{""}
		}
		namespaces = append(namespaces, namespace)
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}
