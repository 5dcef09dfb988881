package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/handover"
	"github.com/cni-backstop/backstop/pkg/internal/ctl/kube"
)

// stepInterval is the least time between two steps, and so between two requests for the node's pods.
const stepInterval = time.Second

// mover carries out a handover, for the agent and for the one-off command alike.
type mover struct {
	client *kube.Client
	log    *slog.Logger
	// all also moves the pods of a previous provider.
	all   bool
	pacer handover.Pacer
	// told holds the Events that each pod has had, by container ID.
	told map[string][]string
	wait string
}

// progress is what one step found and did.
type progress struct {
	handover.Step
	pods    *corev1.PodList
	plan    []handover.Entry
	evicted *handover.Entry
}

func (p progress) isDone() bool { return p.Step == handover.Step{} }

// step makes at most one eviction.
func (m *mover) step(ctx context.Context, s *snapshot) (progress, error) {
	pods, err := m.client.Pods(ctx)
	if err != nil {
		return progress{}, err
	}
	node := handover.Node{Obstacle: s.obstacle(), Attachments: s.attachments(m.all), Pods: pods.Items}
	p := progress{Step: m.pacer.Next(time.Now(), node), pods: pods, plan: handover.Plan(node.Attachments, node.Pods)}
	m.explain(ctx, p)
	if p.Evict == nil {
		return p, nil
	}
	entry := *p.Evict
	switch err := m.client.Evict(ctx, entry.Object); {
	case err == nil:
		m.pacer.Evicted(entry, node)
		p.evicted = &entry
		m.tell(ctx, entry, "HandedOver", false, fmt.Sprintf("Evicted from network %q, for its replacement to start on %q", entry.Network, s.status.Provider.Network))
	case errors.Is(err, kube.ErrGone):
	default:
		m.pacer.Refused(time.Now(), entry, err.Error())
		m.tell(ctx, entry, "HandoverBlocked", true, fmt.Sprintf("Cannot leave network %q yet: %v", entry.Network, err))
	}
	return p, nil
}

// explain says which pods stay, and why a handover has paused.
func (m *mover) explain(ctx context.Context, p progress) {
	told := map[string][]string{}
	for _, entry := range p.plan {
		told[entry.ContainerID] = m.told[entry.ContainerID]
	}
	m.told = told
	for _, entry := range p.plan {
		// A pod that is on its way out needs no explanation.
		if entry.Stay != "" && entry.Object != nil && entry.Object.DeletionTimestamp == nil {
			m.tell(ctx, entry, "HandoverSkipped", false, fmt.Sprintf("Stays on network %q: %s", entry.Network, entry.Stay))
		}
	}
	if p.Paused && p.Wait != m.wait {
		m.record(ctx, kube.Event{Warning: true, Reason: "HandoverPaused", Message: "Handover is paused: " + p.Wait})
	}
	m.wait = p.Wait
}

func (m *mover) tell(ctx context.Context, entry handover.Entry, reason string, warning bool, message string) {
	if !slices.Contains(m.told[entry.ContainerID], reason) {
		m.told[entry.ContainerID] = append(m.told[entry.ContainerID], reason)
		m.record(ctx, kube.Event{Pod: entry.Object, Warning: warning, Reason: reason, Message: message})
	}
}

// record logs an Event too, so a handover goes on without the right to create them.
func (m *mover) record(ctx context.Context, e kube.Event) {
	log := m.log
	if e.Pod != nil {
		log = log.With("pod", e.Pod.Namespace+"/"+e.Pod.Name)
	}
	log.Info(e.Message)
	if err := m.client.Record(ctx, e); err != nil {
		log.Warn("cannot record an Event", "error", err)
	}
}

// keepHandingOver is the agent's loop. It asks the API server for nothing unless
// the provider is complete and the bridge has pods.
func keepHandingOver(ctx context.Context, target Target, b *board, metrics *metrics, log *slog.Logger) error {
	m, problems := &mover{log: log}, trouble{log: log, job: "hand pods over"}
	b.follow(ctx, func(s *snapshot) time.Duration {
		if !s.isComplete() {
			// Pods that get the bridge from now on are no sign of a futile handover.
			m.pacer = handover.Pacer{}
			return 0
		}
		if !s.hasPodsOnBridge() && m.wait == "" {
			return 0
		}
		p, err := m.connectAndStep(ctx, target, s)
		if p.evicted != nil {
			metrics.evictions.Inc()
		}
		sleep(ctx, max(problems.note(err), stepInterval))
		if err == nil && p.Evict == nil {
			m.awaitChange(ctx, b, s, p)
		}
		return time.Nanosecond
	})
	return nil
}

func (m *mover) connectAndStep(ctx context.Context, target Target, s *snapshot) (p progress, err error) {
	if m.client == nil {
		if m.client, err = target.connect(); err != nil {
			return p, err
		}
	}
	if p, err = m.step(ctx, s); err != nil {
		m.client = nil
	}
	return p, err
}

// awaitChange returns when a pod of this node changes, say by losing its
// annotation, when the node's sandboxes or provider do, or when a recheck is due.
func (m *mover) awaitChange(ctx context.Context, b *board, since *snapshot, last progress) {
	if !since.hasPodsOnBridge() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(last.Recheck, reassert))
	defer cancel()
	go b.follow(ctx, func(s *snapshot) time.Duration {
		if s.obstacle() != since.obstacle() || !slices.Equal(s.attachments(false), since.attachments(false)) {
			cancel()
		}
		return 0
	})
	if !m.client.AwaitPodChange(ctx, last.pods) {
		sleep(ctx, resync)
	}
}
