package debts

import (
	"cmp"
	"errors"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/judge/policy"
	"github.com/cni-backstop/backstop/pkg/internal/noun/calllog"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/clock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
	"github.com/cni-backstop/backstop/pkg/internal/verb/unwind"
)

// Outcome is how an attempt on a debt ended.
type Outcome string

// The outcomes.
const (
	Settled   Outcome = "settled"
	StillOwed Outcome = "owed"
	// Waiting means that a live pod or another call is in the way.
	Waiting Outcome = "waiting"
	GivenUp Outcome = "given-up"
)

// Replay is one attempt on one debt.
type Replay struct {
	Debt    *state.Record
	Outcome Outcome
	Reason  string
	// Failed says that a plugin ran, and the debt remains.
	Failed bool
	// Pause is the time before a debt that remains is worth another attempt.
	Pause time.Duration
}

// replay is ReplayLocked for a caller that holds no lock.
func (p *Pass) replay(debt, starting *state.Record, deadline time.Time) Replay {
	lock, err := p.store.LockAttachment(debt.Key, flock.Now)
	defer lock.Unlock()
	var fresh *state.Record
	if err == nil {
		fresh, err = debt.Reload()
	}
	switch {
	case err != nil:
		return Replay{Debt: debt, Outcome: Waiting, Reason: "its attachment cannot be had: " + err.Error(), Pause: time.Second}
	case fresh == nil:
		return Replay{Debt: debt, Outcome: Settled, Reason: "another call has dealt with it"}
	}
	return p.attempt(fresh, starting, deadline)
}

// ReplayLocked makes one attempt on a debt whose attachment the caller has locked.
func (p *Pass) ReplayLocked(debt *state.Record, deadline time.Time) Replay {
	return p.attempt(debt, nil, deadline)
}

// attempt does as much of a debt as is safe. starting is set if the caller is
// the ADD of a pod with the debt's name, and holds the lock on that name.
func (p *Pass) attempt(debt, starting *state.Record, deadline time.Time) Replay {
	defer debt.Close()
	begun, t := time.Now(), unwind.New(p.settings, p.store, debt, p.callFor(debt))
	t.Done, t.NeedsSweep = debt.Debt.Done, !debt.Debt.Swept
	deadline = clock.Within(t.TimeFor(), deadline)

	// An inventory that has aged can show only that there is nothing to do. Before
	// anything runs, it is refreshed under the lock that a new pod of this name waits for.
	plan := p.plan(t, starting)
	if plan.RunPlugins || plan.Sweep {
		if starting == nil {
			lock, err := p.store.LockPodName(debt, clock.Within(time.Second, deadline))
			defer lock.Unlock()
			if errors.Is(err, flock.ErrBusy) {
				return Replay{Debt: debt, Outcome: Waiting, Reason: "another call is at work on a pod of this name", Pause: time.Second}
			}
		}
		p.inventory.Refresh()
		plan = p.plan(t, starting)
	}
	if plan.RunPlugins {
		if t.Profile.FreshNamespace {
			defer t.UseFreshNamespace()()
		}
		if t.Profile.NoPrevResult || p.inventory.MayBeReused(debt) {
			t.Prev = func() *chain.Result { return nil }
		}
		debt.Debt.Attempts++
		_ = t.RunPlugins(time.Time{}, deadline) // Without patience nothing stops it.
		plan.Sweep = p.plan(t, starting).Sweep  // Once no plugin is owed, there is no retry to leave it to.
	}
	if t.NeedsSweep && plan.Sweep {
		p.finish(t, deadline)
	}
	p.Warn(t.Warnings...)
	return p.record(t, plan, begun)
}

func (p *Pass) plan(t *unwind.Teardown, starting *state.Record) policy.Replay {
	debt := t.Record
	plan := policy.PlanReplay(policy.Debt{
		Neighbours: p.inventory.Neighbours(debt, starting), OwesPlugins: len(t.Pending()) > 0, CanRun: t.CanRun(),
		ByPodName: t.Profile.ByPodName, MayBeRetried: p.inventory.MayBeRetried(debt),
	})
	plan.Sweep = plan.Sweep && (t.NeedsSweep || plan.RunPlugins)
	return plan
}

// record saves and logs what an attempt has changed.
func (p *Pass) record(t *unwind.Teardown, plan policy.Replay, begun time.Time) Replay {
	debt, age := t.Record, p.store.Age(t.Record.Debt)
	r := Replay{
		Debt: debt, Outcome: StillOwed, Reason: cmp.Or(plan.Obstacle, t.Reason(), debt.Debt.Reason),
		Failed: plan.RunPlugins, Pause: policy.Pause(plan, debt.Debt.Attempts, age),
	}
	if plan.Obstacle != "" {
		r.Outcome = Waiting
	}
	switch {
	case t.IsFinished():
		r = Replay{Debt: debt, Outcome: Settled}
		p.Warn(unwind.Discard(p.store, debt))
	case policy.GivesUp(plan, age):
		return p.giveUp(debt, "it is older than "+policy.MaxDebtAge.String())
	case plan.RunPlugins, plan.Sweep && t.NeedsSweep:
		p.File(t, debt.State, r.Pause)
	case plan.Sweep, p.store.Clock.Since(debt.Debt.AgeAt) > time.Hour: // Saving carries its age over the next reboot.
		p.File(t, debt.State, 0) // A provider that is absent earns no back-off, and is tried as soon as it is back.
	}
	if plan.RunPlugins || plan.Sweep || r.Outcome == Settled {
		entry := entryOf(debt, calllog.Replay, r.Reason)
		if entry.Time, entry.Swept = begun, t.Swept; r.Outcome != Settled {
			entry.Outcome = calllog.Owed
		}
		p.Warn(calllog.Append(p.store.Dir, entry))
	}
	return r
}

// callFor gives no namespace, since its path may be another pod's by now.
func (p *Pass) callFor(debt *state.Record) chain.Call {
	call := p.base
	call.ContainerID, call.IfName, call.Args, call.RuntimeConfig = debt.ContainerID, debt.IfName, debt.Args, debt.RuntimeConfig
	// Whoever can write the debt could otherwise choose what runs as root.
	if safefile.CheckPrivate(p.store.Dir) != nil {
		return call
	}
	if debt.Path != "" {
		call.Env = chain.Setenv(call.Env, "PATH", debt.Path)
	}
	call.Path = debt.CNIPath
	return call.WithDirs(p.base.Dirs()...)
}
