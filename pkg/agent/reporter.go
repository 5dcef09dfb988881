package agent

import (
	"context"
	"errors"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/kube"
)

const (
	conditionType = "CNIProviderReady"

	// reassert is how often an unchanged report is checked against the Node, which
	// may have been recreated, and how often a fault's Event is renewed.
	reassert = 10 * time.Minute
	// reportInterval bounds the requests of a node whose provider fails every other pod.
	reportInterval = 3 * time.Second
)

// report is what the cluster is told about the provider.
type report struct {
	// status is empty if the node should have no condition.
	status          corev1.ConditionStatus
	reason, message string
	// unschedulable says that the provider cannot take a new pod.
	unschedulable bool
}

// reporter keeps the Node's condition and taint in line with the node, and records Events.
type reporter struct {
	opts    Options
	board   *board
	metrics *metrics
	trouble trouble
	tainter *tainter

	client  *kube.Client
	sent    report
	tainted bool
	sentAt  time.Time
	// announced is the last report that got an Event, and unsent an Event to try again.
	announced   report
	announcedAt time.Time
	unsent      *kube.Event
}

func newReporter(opts Options, b *board, m *metrics, log *slog.Logger) *reporter {
	return &reporter{opts: opts, board: b, metrics: m, tainter: newTainter(opts, log), trouble: trouble{log: log, job: "report to the API server"}}
}

func (r *reporter) run(ctx context.Context) error {
	r.board.follow(ctx, func(s *snapshot) time.Duration {
		err := r.send(ctx, s)
		r.metrics.setReporting(err == nil)
		pause := r.trouble.note(err)
		if err == nil {
			sleep(ctx, reportInterval-time.Since(r.sentAt))
			return 0
		}
		// Read the credentials again: a node that joins or rejoins gets new ones.
		r.client = nil
		sleep(ctx, pause)
		return time.Nanosecond
	})
	return nil
}

func (r *reporter) send(ctx context.Context, s *snapshot) (err error) {
	if r.client == nil {
		if r.client, err = r.opts.connect(); err != nil {
			return err
		}
	}
	now := s.report()
	tainted, searchErr := r.tainter.isWanted(ctx, r.client, s, time.Now())
	if now != r.sent || tainted != r.tainted || time.Since(r.sentAt) >= reassert {
		if err = r.updateNode(ctx, now, tainted); err == nil {
			r.sent, r.tainted, r.sentAt = now, tainted, time.Now()
		} else {
			r.sentAt = time.Time{}
		}
	}
	return errors.Join(searchErr, err, r.announce(ctx, now), r.flushEvents(ctx))
}

func (r *reporter) updateNode(ctx context.Context, now report, tainted bool) error {
	node, err := r.client.Node(ctx)
	if err != nil {
		return err
	}
	var taints []corev1.Taint
	if tainted {
		taints = append(taints, r.tainter.taint)
	}
	// The taint goes first, while node is current. One that an earlier run left goes too.
	taintErr := r.client.SetTaints(ctx, node, r.tainter.isOurs, taints...)
	if now.status == "" {
		return errors.Join(taintErr, r.client.RemoveCondition(ctx, node, conditionType))
	}
	return errors.Join(taintErr, r.client.SetCondition(ctx, node, corev1.NodeCondition{
		Type: conditionType, Status: now.status, Reason: now.reason, Message: kube.Clip(now.message),
	}))
}

// announce records a fault for as long as it lasts, and its end.
func (r *reporter) announce(ctx context.Context, now report) error {
	if !deservesEvent(r.announced, now, time.Since(r.announcedAt)) {
		return nil
	}
	event := kube.Event{Warning: now.isFault(), Reason: now.reason, Message: now.message}
	if err := r.client.Record(ctx, event); err != nil {
		return err
	}
	r.announced, r.announcedAt = now, time.Now()
	return nil
}

func (r report) isFault() bool { return r.status != "" && r.status != corev1.ConditionTrue }

func deservesEvent(before, now report, since time.Duration) bool {
	if !now.isFault() {
		return before.isFault()
	}
	// A message alone can change with every pod, when it quotes the provider.
	return now.reason != before.reason || since >= reassert || now.message != before.message && since >= time.Minute
}

func (r *reporter) flushEvents(ctx context.Context) error {
	for {
		if r.unsent == nil {
			select {
			case event := <-r.board.events:
				r.unsent = &event
			default:
				return nil
			}
		}
		if err := r.client.Record(ctx, *r.unsent); err != nil {
			return err
		}
		r.unsent = nil
	}
}
