package handover

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// Once a pod has left, its controller gets minSettle to make a replacement,
	// and a replacement on this node gets maxSettle to become ready.
	minSettle, maxSettle = 2 * time.Second, 30 * time.Second
	// A refused eviction is tried again after a pause that doubles between these.
	minRetry, maxRetry = 2 * time.Second, 30 * time.Second
	// renewal is the longest Recheck of a Step that keeps the turn.
	renewal = 10 * time.Second
)

// Node is what the node looks like now.
type Node struct {
	// Obstacle says why the provider cannot take pods. It is empty if it can.
	Obstacle string
	// Served says that the provider has served a pod here since the last one was stranded.
	Served bool
	// NoTrial says that the provider may need the stranded pods in order to work at all.
	NoTrial     bool
	Attachments []Attachment
	Pods        []corev1.Pod
	// Pending has the pods of any node that have not started, in the namespace of [Pacer.Last].
	Pending []corev1.Pod
}

// Step is what to do next. The zero Step means that no pod is left to move.
type Step struct {
	Evict *Entry
	// Wait says what is being waited for.
	Wait string
	// Paused marks a wait that takes more than time: something is wrong.
	Paused bool
	// KeepTurn marks a wait in which a pod is down through this node's doing, so
	// that other nodes must not evict either.
	KeepTurn bool
	// Recheck is when to ask again even if nothing has changed. Zero means never.
	Recheck time.Duration
}

// Pacer moves pods one at a time. The zero value is ready to use.
type Pacer struct {
	last *eviction
	// proven says that the provider has served a pod here after an eviction.
	proven   bool
	refusals map[types.UID]refusal
}

type eviction struct {
	Entry
	// sandboxes and pending are what the node and the namespace had before it.
	sandboxes map[string]bool
	pending   map[types.UID]bool
	// left is when its sandbox was first seen to be gone, and deleted when its object was.
	left, deleted time.Time
	// interrupted says that the provider has been away since.
	interrupted bool
}

type refusal struct {
	reason string
	pause  time.Duration
	retry  time.Time
}

// Next returns the next step. The caller reports how an eviction went.
func (p *Pacer) Next(now time.Time, n Node) Step {
	plan := Plan(n.Attachments, n.Pods)
	movable := slices.DeleteFunc(slices.Clone(plan), func(e Entry) bool { return e.Stay != "" })
	if p.last != nil {
		if step := p.last.await(now, n, plan); step.Wait != "" {
			return step
		}
	}
	if len(movable) == 0 {
		*p = Pacer{}
		return Step{}
	}
	if reason := cmp.Or(n.Obstacle, p.doubt(n)); reason != "" {
		return Step{Wait: reason, Paused: true}
	}
	for _, e := range movable {
		if e.Object.DeletionTimestamp != nil {
			return Step{Wait: e.Pod + " is terminating"}
		}
	}
	return p.choose(now, movable)
}

// doubt says why a provider that looks ready is not yet trusted with another pod.
func (p *Pacer) doubt(n Node) string {
	const remedy = "; it goes on once the provider serves any new pod on this node"
	var served, stranded bool
	if p.last != nil {
		served, stranded = p.last.arrivals(n.Attachments)
	}
	p.proven = served || p.proven && !stranded
	switch {
	case n.Served || p.proven:
		return ""
	case n.NoTrial:
		return `under "bootstrap" the pods that "fallback.pods" names keep the bridge, since the provider may need them` + remedy
	case p.last == nil, stranded && p.last.interrupted:
		return ""
	case stranded:
		return "new pods still do not get the provider; check that the runtime reads the folders that `backstopctl status` shows"
	}
	return p.last.Pod + " was evicted as a trial, and its replacement did not start on this node" + remedy
}

func (p *Pacer) choose(now time.Time, movable []Entry) Step {
	soonest := maxRetry
	for i, e := range movable {
		retry := p.refusals[e.Object.UID].retry
		if !now.Before(retry) {
			return Step{Evict: &movable[i]}
		}
		soonest = min(soonest, retry.Sub(now))
	}
	return Step{Wait: movable[0].Pod + ": " + p.refusals[movable[0].Object.UID].reason, Recheck: soonest}
}

// Last returns the pod that was evicted last, or nil.
func (p *Pacer) Last() *corev1.Pod {
	if p.last == nil {
		return nil
	}
	return p.last.Object
}

// Evicted notes that the API server accepted an eviction. n.Pending is from before it.
func (p *Pacer) Evicted(e Entry, n Node) {
	p.last = &eviction{Entry: e, sandboxes: map[string]bool{}, pending: map[types.UID]bool{}}
	for _, a := range n.Attachments {
		p.last.sandboxes[a.ContainerID] = true
	}
	for i := range n.Pending {
		p.last.pending[n.Pending[i].UID] = true
	}
}

// Refused notes that it did not. Other pods go ahead meanwhile.
func (p *Pacer) Refused(now time.Time, e Entry, reason string) {
	if p.refusals == nil {
		p.refusals = map[types.UID]refusal{}
	}
	pause := min(max(2*p.refusals[e.Object.UID].pause, minRetry), maxRetry)
	p.refusals[e.Object.UID] = refusal{reason: reason, pause: pause, retry: now.Add(pause)}
}

// Interrupt notes that the provider is away. It must prove itself anew, and
// pods that are stranded meanwhile earn it another trial.
func (p *Pacer) Interrupt() {
	if p.proven = false; p.last != nil {
		p.last.interrupted = true
	}
}

// arrivals says where the pods went that have started since the eviction. If
// all were stranded again, going on would evict for ever.
func (e *eviction) arrivals(attachments []Attachment) (served, stranded bool) {
	for _, a := range attachments {
		if !e.sandboxes[a.ContainerID] {
			served, stranded = served || !a.Stranded, stranded || a.Stranded
		}
	}
	return served, stranded
}

// await returns a wait until the pod has left and its replacement has had its chance.
func (e *eviction) await(now time.Time, n Node, stranded []Entry) Step {
	if slices.ContainsFunc(stranded, func(s Entry) bool { return s.Object != nil && s.Object.UID == e.Object.UID }) {
		return Step{Wait: e.Pod + " is terminating", KeepTurn: true, Recheck: renewal}
	}
	if e.left.IsZero() {
		e.left = now
	}
	starting := Step{Wait: "the replacement of " + e.Pod + " is starting", KeepTurn: true, Recheck: minSettle}
	isLate := now.Sub(e.left) >= maxSettle
	switch pod := e.replacementWithoutNetwork(n.Pending); {
	case pod != nil && (isLate || n.Obstacle != ""):
		wait := pod.Namespace + "/" + pod.Name + ", which replaces " + e.Pod + ", has no network, and no node evicts until it has: "
		return Step{Wait: wait + cmp.Or(n.Obstacle, "see its Events"), Paused: true, KeepTurn: true, Recheck: renewal}
	case pod != nil || !isLate && !e.hasSettled(now, n.Pods, stranded):
		return starting
	}
	return Step{}
}

func (e *eviction) replacementWithoutNetwork(pending []corev1.Pod) *corev1.Pod {
	for i := range pending {
		if pod := &pending[i]; e.isSibling(pod) && !e.pending[pod.UID] && pod.Status.PodIP == "" && pod.DeletionTimestamp == nil {
			return pod
		}
	}
	return nil
}

func (e *eviction) isSibling(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.UID == metav1.GetControllerOfNoCopy(e.Object).UID
}

func (e *eviction) hasSettled(now time.Time, pods []corev1.Pod, stranded []Entry) bool {
	// A StatefulSet makes no replacement until the old pod's object is gone.
	if slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.UID == e.Object.UID }) {
		return false
	}
	if e.deleted.IsZero() {
		e.deleted = now
	}
	for i := range pods {
		pod := &pods[i]
		if e.isSibling(pod) && !isReady(pod) && !slices.ContainsFunc(stranded, func(s Entry) bool { return s.Object == pod }) {
			return false
		}
	}
	return now.Sub(e.deleted) >= minSettle
}
