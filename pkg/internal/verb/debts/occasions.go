package debts

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/clock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/procs"
)

// leastUseful is the time below which no further replay is started.
const leastUseful = 250 * time.Millisecond

// ReplayAll tries every debt, each for at most timeouts.del, until the deadline.
// With onlyDue it passes over those that are backing off, and leaves a provider
// alone once a few of its debts have failed in a row.
func (p *Pass) ReplayAll(onlyDue bool, deadline time.Time) (replays []Replay) {
	const mostFailures = 3
	failures := map[string]int{}
	debts, _ := p.leastTriedFirst()
	for _, debt := range debts {
		isDue := p.store.Clock.Reached(debt.Debt.Due) && failures[debt.Provider] < mostFailures
		if (isDue || !onlyDue) && time.Until(deadline) > leastUseful {
			r := p.replay(debt, nil, deadline)
			if replays = append(replays, r); r.Failed {
				failures[debt.Provider]++
			} else if r.Outcome == Settled {
				failures[debt.Provider] = 0
			}
		}
	}
	return replays
}

// leastTriedFirst has the order in which a debt that always fails starves no other.
func (p *Pass) leastTriedFirst() (debts []*state.Record, isWhole bool) {
	debts, err := p.store.Debts()
	if !errors.Is(err, state.ErrNewer) { // Those are that release's.
		p.Warn(err)
	}
	slices.SortStableFunc(debts, func(a, b *state.Record) int { return a.Debt.Attempts - b.Debt.Attempts })
	return debts, err == nil
}

// AfterServedDel spends a moment on the debts of a provider that has just shown
// that it works. While none is due it reads next to nothing.
func (p *Pass) AfterServedDel(served *state.Record, deadline time.Time) {
	const budget, lookAgain = 2 * time.Second, time.Minute
	next, hasDebts := p.store.History().NextReplay[served.Provider]
	if !hasDebts {
		return
	}
	deadline = clock.Within(budget, deadline)
	p.replayNamesakes(served, nil, deadline) // These have waited for this very pod.
	if !p.store.Clock.Reached(next) {
		return
	}
	// The claim keeps other DELs from doing the same. A debt that is filed meanwhile brings it forward.
	claim, isClaimed := p.store.Clock.In(lookAgain), false
	err := p.store.UpdateHistory(func(h *state.History) {
		if isClaimed = h.NextReplay[served.Provider] == next; isClaimed {
			h.NextReplay[served.Provider] = claim
		}
	})
	if !isClaimed || err != nil {
		return
	}
	if pause, remains := p.replayDue(served.Provider, deadline); remains {
		p.schedule(served.Provider, p.store.Clock.In(pause))
		return
	}
	p.Warn(p.store.UpdateHistory(func(h *state.History) {
		if h.NextReplay[served.Provider] == claim {
			delete(h.NextReplay, served.Provider)
		}
	}))
}

// replayDue stops at the first failure. It returns the time until a debt that remains is due.
func (p *Pass) replayDue(provider string, deadline time.Time) (pause time.Duration, remains bool) {
	debts, isWhole := p.leastTriedFirst()
	pause, remains = time.Hour, !isWhole
	for _, debt := range debts {
		if debt.Provider != provider {
			continue
		}
		wait := -p.store.Clock.Since(debt.Debt.Due)
		if wait <= 0 && time.Until(deadline) > leastUseful {
			r := p.replay(debt, nil, deadline)
			if r.Failed { // The more that fail, the less a healthy pod should pay for looking at them.
				return max(r.Pause, min(time.Duration(len(debts))*time.Second, time.Minute)), true
			}
			if wait = r.Pause; r.Outcome == Settled || r.Outcome == GivenUp {
				continue
			}
		}
		pause, remains = min(pause, wait), true
	}
	return pause, remains
}

// BeforeReuse replays the debts of a key that is being attached again, and whose lock the caller holds.
func (p *Pass) BeforeReuse(key state.Key, deadline time.Time) {
	debts, err := p.store.DebtsOf(key, "")
	p.Warn(err)
	for _, debt := range debts {
		debt.State = state.Owed // A DEL for this key will be the new attachment's.
		p.ReplayLocked(debt, deadline)
	}
}

// BeforeAdd pays the debts that have the pod name of intent, because they must
// wait for as long as it lives. intent is already visible, so a replay that has
// not seen it holds the lock that this waits for.
func (p *Pass) BeforeAdd(intent *state.Record, deadline time.Time) error {
	const patience = 5 * time.Second
	paths, err := p.store.DebtPathsOfPod(intent.Pod(), intent.ContainerID)
	if p.Warn(err); len(paths) == 0 && err == nil {
		return nil
	}
	lock, err := p.store.LockPodName(intent, clock.Within(patience, deadline))
	// A replay that hangs must not keep the pod out for good. Its debt stays.
	for end := clock.Within(patience, deadline); errors.Is(err, flock.ErrBusy) && time.Now().Before(end); {
		for _, path := range paths {
			if debt, _ := p.store.ReadDebt(path); debt != nil && debt.Provider == intent.Provider {
				procs.End(debt.Groups, p.store.Clock)
			}
		}
		lock, err = p.store.LockPodName(intent, clock.Within(leastUseful, end))
	}
	defer lock.Unlock()
	if errors.Is(err, flock.ErrBusy) || p.replayNamesakes(intent, intent, deadline) {
		return cnierr.New(cnierr.TryAgain, "the provider is still tearing down earlier pods of this name, which could harm this one: try again")
	}
	return nil
}

// replayNamesakes tries the debts that have like's provider and pod name. If
// the first fails, the provider is taken to be down, and the rest are not even
// read. It reports whether the deadline came while they were being paid.
func (p *Pass) replayNamesakes(like, starting *state.Record, deadline time.Time) (isCutShort bool) {
	const longestOne = 10 * time.Second
	paths, _ := p.store.DebtPathsOfPod(like.Pod(), like.ContainerID) // A debt that is not seen stays, for a later pass.
	rand.Shuffle(len(paths), func(i, j int) { paths[i], paths[j] = paths[j], paths[i] })
	isPaying := false
	for _, path := range paths {
		debt, _ := p.store.ReadDebt(path)
		if debt == nil || debt.Provider != like.Provider || debt.Key == like.Key {
			continue
		}
		if time.Until(deadline) <= leastUseful {
			return isPaying
		}
		r := p.replay(debt, starting, clock.Within(longestOne, deadline))
		if isPaying = isPaying || r.Outcome == Settled; !isPaying && r.Outcome == StillOwed {
			break
		}
	}
	return false
}
