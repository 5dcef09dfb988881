package teardown

import (
	"errors"
	"slices"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/clock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
	"github.com/cni-backstop/backstop/pkg/internal/verb/request"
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
	// Pause is the time before a debt that remains is worth another attempt.
	Pause time.Duration
}

// Remains reports whether the debt is still there.
func (p Replay) Remains() bool { return p.Outcome == StillOwed || p.Outcome == Waiting }

// leastUseful is the time below which no further replay is started.
const leastUseful = 250 * time.Millisecond

// ReplayAll tries the debts that wanted selects, each for at most timeouts.del,
// until the deadline.
func ReplayAll(r *request.Request, wanted func(*state.Record) bool, deadline time.Time) []Replay {
	listing, err := r.Store.Debts()
	r.Warn(err)
	// The least tried go first, so that a provider that hangs starves no debt.
	slices.SortStableFunc(listing.Records, func(a, b *state.Record) int { return a.Debt.Attempts - b.Debt.Attempts })
	var replays []Replay
	for _, debt := range listing.Records {
		if wanted(debt) && time.Until(deadline) > leastUseful {
			replays = append(replays, replay(r, debt, deadline))
		}
	}
	return replays
}

// IsDue reports whether a debt's back-off has passed.
func IsDue(s *state.Store, debt *state.Record) bool { return s.Clock.Reached(debt.Debt.Due) }

// AfterServedDel spends a moment on the debts of a provider that has just shown
// that it works. While none is due it reads next to nothing.
func AfterServedDel(r *request.Request, served *state.Record, deadline time.Time) {
	const budget = 2 * time.Second
	next, hasDebts := r.Memory.NextReplay[served.Provider]
	if !hasDebts {
		return
	}
	deadline = within(budget, deadline)
	for _, debt := range r.Store.DebtsNamedLike(served) { // These have waited for this very pod.
		if time.Until(deadline) > leastUseful {
			replay(r, debt, deadline)
		}
	}
	if !r.Store.Clock.Reached(next) {
		return
	}
	lock, err := r.Store.Lock("replay/"+served.Provider, flock.Now)
	if err != nil {
		return
	}
	defer lock.Unlock()
	pauses := map[string]time.Duration{}
	isWanted := func(debt *state.Record) bool { return debt.Provider == served.Provider && IsDue(r.Store, debt) }
	for _, attempt := range ReplayAll(r, isWanted, deadline) {
		pauses[attempt.Debt.Serial] = attempt.Pause
	}
	reschedule(r, served.Provider, pauses)
}

// reschedule notes when a provider's next debt is due. It lists the debts under
// the memory's lock, so that one which is filed meanwhile is not forgotten.
func reschedule(r *request.Request, provider string, pauses map[string]time.Duration) {
	r.Remember(func(m *state.Memory) {
		listing, err := r.Store.Debts()
		if err != nil {
			return
		}
		delete(m.NextReplay, provider)
		for _, debt := range listing.Records {
			if pause, wasTried := pauses[debt.Serial]; wasTried {
				debt.Debt.Due = r.Store.Clock.In(pause)
			}
			if debt.Provider == provider {
				scheduleIn(m, r.Store.Clock, provider, debt.Debt.Due)
			}
		}
	})
}

func scheduleIn(m *state.Memory, c clock.Clock, provider string, due clock.Stamp) {
	if next, ok := m.NextReplay[provider]; !ok || !c.Reached(next) && c.Since(due) > c.Since(next) {
		m.NextReplay[provider] = due
	}
}

// BeforeReuse replays the debts of the call's own key, whose lock the caller holds.
func BeforeReuse(r *request.Request, deadline time.Time) {
	for _, debt := range r.Store.DebtsOf(r.Key()) {
		debt.State = state.Owed // A DEL for this key will be the new attachment's.
		replayLocked(r, debt, nil, deadline)
	}
}

// BeforeAdd replays the debts that have the pod name of intent, because they
// must wait for as long as it lives. intent is already visible, so a replay
// that has not seen it holds a lock that this waits for.
func BeforeAdd(r *request.Request, intent *state.Record, deadline time.Time) error {
	for _, debt := range r.Store.DebtsNamedLike(intent) {
		if debt.Key == intent.Key {
			continue
		}
		lock, err := r.Store.LockAttachment(debt.Key, deadline)
		if errors.Is(err, flock.ErrBusy) {
			return cnierr.New(cnierr.TryAgain, "the provider is still tearing down an earlier pod of this name, which could harm this one: try again")
		}
		if debt = debt.Reload(); err == nil && debt != nil && time.Until(deadline) > leastUseful {
			replayLocked(r, debt, intent, deadline)
		}
		lock.Unlock()
	}
	return nil
}

func replay(r *request.Request, debt *state.Record, deadline time.Time) Replay {
	lock, err := r.Store.LockAttachment(debt.Key, flock.Now)
	if err != nil {
		return Replay{Debt: debt, Outcome: Waiting, Reason: "its attachment cannot be locked: " + err.Error(), Pause: time.Second}
	}
	defer lock.Unlock()
	fresh := debt.Reload()
	if fresh == nil {
		return Replay{Debt: debt, Outcome: Settled, Reason: "another call has dealt with it"}
	}
	return replayLocked(r, fresh, nil, within(r.Config.Timeouts.Del, deadline))
}

// within returns the earlier of deadline and d from now.
func within(d time.Duration, deadline time.Time) time.Time {
	return time.Now().Add(min(d, time.Until(deadline)))
}
