package agent

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	"github.com/cni-backstop/backstop/pkg/install"
	"github.com/cni-backstop/backstop/pkg/internal/ctl/handover"
)

// HandoverOptions configure [Handover].
type HandoverOptions struct {
	Target
	// All also moves the pods that a previous provider attached.
	All bool
	// DryRun only lists the pods.
	DryRun bool
	// Log gets the progress. It defaults to slog's default logger.
	Log *slog.Logger
}

// Outcome is what became of a pod in a handover.
type Outcome string

// The outcomes. In a dry run every pod that would be evicted is Pending.
const (
	Evicted Outcome = "evicted"
	Pending Outcome = "pending"
	Stays   Outcome = "stays"
)

// Move is one pod that was not on the provider.
type Move struct {
	// Pod is "namespace/name".
	Pod string `json:"pod"`
	// Network is the one that it was on.
	Network string  `json:"network"`
	Outcome Outcome `json:"outcome"`
	// Reason says why a pod stays.
	Reason string `json:"reason,omitempty"`
}

// Handover evicts the pods on the bridge, one at a time, until none that may
// move is left or ctx ends. The list is valid even with an error.
func Handover(ctx context.Context, opts HandoverOptions) ([]Move, error) {
	var layout *install.Layout
	err := opts.onNode(func() (err error) {
		layout, err = install.Locate(opts.Hints)
		return err
	})
	if err != nil {
		return nil, err
	}
	s, err := opts.look(layout)
	if err != nil {
		return nil, err
	}
	m := &mover{log: cmp.Or(opts.Log, slog.Default()), all: opts.All}
	if m.client, err = opts.connect(); err != nil {
		return nil, err
	}
	if !opts.DryRun && s.obstacle() == "" {
		return m.finish(ctx, func() (*snapshot, error) { return opts.look(layout) })
	}
	pods, err := m.client.Pods(ctx)
	if err != nil {
		return nil, err
	}
	if s.obstacle() != "" {
		err = fmt.Errorf("no pod can move yet: %s", s.obstacle())
	}
	return moves(nil, handover.Plan(s.attachments(opts.All), pods.Items)), err
}

func (t Target) look(layout *install.Layout) (s *snapshot, err error) {
	err = t.onNode(func() error {
		if s = takeSnapshot(layout); !s.installed {
			return install.ErrNotInstalled
		}
		return s.err
	})
	return s, err
}

func (m *mover) finish(ctx context.Context, look func() (*snapshot, error)) ([]Move, error) {
	var evicted []handover.Entry
	var last progress
	for ; ; sleep(ctx, stepInterval) {
		s, err := look()
		var p progress
		if err == nil {
			p, err = m.step(ctx, s)
		}
		if p.evicted != nil {
			evicted = append(evicted, *p.evicted)
		}
		switch {
		case err != nil && ctx.Err() != nil:
			return moves(evicted, last.plan), fmt.Errorf("the handover is unfinished (%s): %w", cmp.Or(last.Wait, "pods are left"), context.Cause(ctx))
		case err != nil:
			return moves(evicted, last.plan), err
		case p.isDone():
			return moves(evicted, p.plan), nil
		}
		last = p
	}
}

func moves(evicted, plan []handover.Entry) []Move {
	list, seen := []Move{}, map[string]bool{}
	for _, e := range evicted {
		list, seen[e.ContainerID] = append(list, Move{Pod: e.Pod, Network: e.Network, Outcome: Evicted}), true
	}
	for _, e := range plan {
		move := Move{Pod: e.Pod, Network: e.Network, Outcome: Pending, Reason: e.Stay}
		if e.Stay != "" {
			move.Outcome = Stays
		}
		if !seen[e.ContainerID] {
			list = append(list, move)
		}
	}
	return list
}
