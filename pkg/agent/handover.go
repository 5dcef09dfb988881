package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/cni-backstop/backstop/pkg/install"
	"github.com/cni-backstop/backstop/pkg/internal/ctl/handover"
)

// HandoverOptions configure [Handover].
type HandoverOptions struct {
	Target
	// All also moves the pods that a previous provider attached.
	All bool
	// RemoveBridge names a previous provider's bridge, to remove once the pods have left it.
	RemoveBridge string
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
	layout, err := opts.locate()
	if err != nil {
		return nil, err
	}
	s, err := opts.look(layout)
	if err != nil {
		return nil, err
	}
	m := newMover(opts.Target, cmp.Or(opts.Log, slog.Default()))
	m.all = opts.All
	if m.client, err = opts.connect(); err != nil {
		return nil, err
	}
	if opts.All && s.isComplete() {
		if err := m.checkMigration(ctx, opts, s); err != nil {
			return nil, err
		}
	}
	if !opts.DryRun && s.obstacle() == "" {
		defer m.endTurn(ctx)
		list, err := m.finish(ctx, func() (*snapshot, error) { return opts.look(layout) })
		if err == nil && opts.RemoveBridge != "" {
			err = m.removeBridge(ctx, opts, layout)
		}
		return list, err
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

// checkMigration says what is wrong with a migration before any pod has moved.
func (m *mover) checkMigration(ctx context.Context, opts HandoverOptions, s *snapshot) error {
	var ranges, podCIDRs []netip.Prefix
	err := opts.onNode(func() error {
		if ranges = rangesOf(s.providerConf()); opts.RemoveBridge == "" {
			return nil
		}
		if _, err := s.idleBridge(opts.RemoveBridge); err != nil && !errors.Is(err, errBridgeInUse) {
			return fmt.Errorf("%s cannot be removed, so no pod was moved: %w", opts.RemoveBridge, err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if len(ranges) == 0 {
		node, err := m.client.Node(ctx)
		if err != nil {
			return err
		}
		podCIDRs = parsePrefixes(node.Spec.PodCIDRs)
	}
	for _, warning := range s.overlaps(ranges, podCIDRs) {
		m.log.Warn(warning)
	}
	return nil
}

// removeBridge waits a little, since the kernel removes a dead pod's link in the background.
func (m *mover) removeBridge(ctx context.Context, opts HandoverOptions, layout *install.Layout) error {
	const patience = 5 * time.Second
	s, err := opts.look(layout)
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(patience); ; sleep(ctx, stepInterval) {
		err := opts.onNode(func() error {
			bridge, err := s.idleBridge(opts.RemoveBridge)
			if bridge == nil {
				return err
			}
			return netlink.LinkDel(bridge)
		})
		if err == nil {
			m.log.Info("The bridge " + opts.RemoveBridge + " is gone")
			return nil
		}
		if !errors.Is(err, errBridgeInUse) || ctx.Err() != nil || time.Now().After(deadline) {
			return fmt.Errorf("the bridge %s stays: %w", opts.RemoveBridge, err)
		}
	}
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
	for ; ; sleep(ctx, stepInterval+m.turnPause) {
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
