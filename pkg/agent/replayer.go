package agent

import (
	"context"
	"log/slog"
	"time"

	"github.com/cni-backstop/backstop/pkg/node"
)

const (
	// tidyInterval is how often a node that owes nothing is checked for attachments that ended without a DEL.
	tidyInterval = 5 * time.Minute
	// passInterval is the least time between two passes, however busy the node is.
	passInterval = 2 * time.Second
)

// replayer pays debts and removes the idle bridge.
type replayer struct {
	board   *board
	log     *slog.Logger
	trouble trouble

	wasServing bool
	lastPass   time.Time
}

func newReplayer(b *board, log *slog.Logger) *replayer {
	return &replayer{board: b, log: log, trouble: trouble{log: log, job: "reconcile the node's state"}}
}

func (r *replayer) run(ctx context.Context) error {
	r.board.follow(ctx, func(s *snapshot) time.Duration {
		if pass, all := r.decide(time.Now(), s); pass {
			r.reconcile(s, all)
			sleep(ctx, passInterval)
		}
		return 0
	})
	return nil
}

// decide says whether to make a pass, and whether it includes the debts that are
// backing off. It does when the provider has just come back.
func (r *replayer) decide(now time.Time, s *snapshot) (pass, all bool) {
	serving := s.obstacle() == ""
	all, r.wasServing = serving && !r.wasServing, serving
	if s.status == nil {
		return false, false
	}
	pass = len(s.status.Debts) > 0 || s.hasIdleBridge() || now.Sub(r.lastPass) >= tidyInterval
	if pass {
		r.lastPass = now
	}
	return pass, all
}

func (r *replayer) reconcile(s *snapshot, all bool) {
	// A pass cannot be interrupted, so it is bounded for the agent to stop in time.
	replays, err := s.node.Reconcile(node.Options{OnlyDue: !all, Timeout: s.config.Timeouts.Del + resync})
	r.trouble.note(err)
	for _, replay := range replays {
		log := r.log.With("pod", replay.Debt.Pod, "network", replay.Debt.Network)
		switch replay.Outcome {
		case node.Settled:
			log.Info("paid a debt")
		case node.GivenUp:
			log.Warn("gave up a debt", "reason", replay.Reason)
		}
	}
}
