package handover

import (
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
)

// Node is what the node looks like now.
type Node struct {
	// Obstacle says why the provider cannot take pods. It is empty if it can.
	Obstacle    string
	Attachments []Attachment
	Pods        []corev1.Pod
}

// Step is what to do next. The zero Step means that no pod is left to move.
type Step struct {
	Evict *Entry
	// Wait says what is being waited for.
	Wait string
	// Paused marks a wait that takes more than time: something is wrong.
	Paused bool
	// Recheck is when to ask again even if nothing has changed. Zero means never.
	Recheck time.Duration
}

// Pacer moves pods one at a time. The zero value is ready to use.
type Pacer struct {
	last     *eviction
	refusals map[types.UID]refusal
}

type eviction struct {
	Entry
	// sandboxes are the container IDs that the node had then.
	sandboxes map[string]bool
	left      time.Time
}

type refusal struct {
	reason string
	pause  time.Duration
	retry  time.Time
}

// Next returns the next step. The caller reports how an eviction went.
func (p *Pacer) Next(now time.Time, n Node) Step {
	movable := slices.DeleteFunc(Plan(n.Attachments, n.Pods), func(e Entry) bool { return e.Stay != "" })
	if n.Obstacle != "" && len(movable) > 0 {
		return Step{Wait: n.Obstacle, Paused: true}
	}
	for _, e := range movable {
		if e.Object.DeletionTimestamp != nil || p.last != nil && p.last.Object.UID == e.Object.UID {
			return Step{Wait: e.Pod + " is terminating"}
		}
	}
	if p.last != nil {
		if p.last.isFutile(n.Attachments) {
			return Step{Paused: true, Wait: "new pods still do not get the provider; " +
				"check that the runtime reads the folders that `backstopctl status` shows"}
		}
		if !p.last.hasSettled(now, n) {
			return Step{Wait: "the replacement of " + p.last.Pod + " is starting", Recheck: minSettle}
		}
	}
	return p.choose(now, movable)
}

func (p *Pacer) choose(now time.Time, movable []Entry) Step {
	if len(movable) == 0 {
		*p = Pacer{}
		return Step{}
	}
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

// Evicted notes that the API server accepted an eviction.
func (p *Pacer) Evicted(e Entry, n Node) {
	p.last = &eviction{Entry: e, sandboxes: map[string]bool{}}
	for _, a := range n.Attachments {
		p.last.sandboxes[a.ContainerID] = true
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

// isFutile reports whether every pod since the eviction was stranded again, as
// when the runtime looks for plugins elsewhere. Going on would evict for ever.
func (e *eviction) isFutile(attachments []Attachment) bool {
	stranded := false
	for _, a := range attachments {
		if e.sandboxes[a.ContainerID] {
			continue
		}
		if !a.Stranded {
			return false
		}
		stranded = true
	}
	return stranded
}

// hasSettled reports whether the replacement has had its chance to try the provider.
func (e *eviction) hasSettled(now time.Time, n Node) bool {
	if e.left.IsZero() {
		e.left = now
	}
	if waited := now.Sub(e.left); waited < minSettle || waited >= maxSettle {
		return waited >= maxSettle
	}
	owner := metav1.GetControllerOf(e.Object).UID
	stranded := Plan(n.Attachments, n.Pods)
	for i := range n.Pods {
		pod := &n.Pods[i]
		sibling := metav1.GetControllerOf(pod) != nil && metav1.GetControllerOf(pod).UID == owner
		isStranded := slices.ContainsFunc(stranded, func(s Entry) bool { return s.Object == pod })
		// A StatefulSet makes no replacement until the old pod's object is gone.
		if pod.UID == e.Object.UID || sibling && !isStranded && !isReady(pod) {
			return false
		}
	}
	return true
}
