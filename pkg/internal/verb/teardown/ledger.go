package teardown

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/noun/calllog"
	"github.com/cni-backstop/backstop/pkg/internal/noun/retain"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/clock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
	"github.com/cni-backstop/backstop/pkg/internal/verb/request"
)

// The bounds on debts.
const (
	MaxDebts   = 4096
	MaxDebtAge = 7 * 24 * time.Hour
)

// conclude ends a pass after which the runtime is told that the attachment is gone.
func (j *job) conclude() {
	j.Log.Swept = j.Log.Swept || j.swept
	gone := state.Tombstone{State: state.Gone}
	if j.isFinished() {
		gone.Retained, gone.Holder = j.rec.Retained, j.rec.Holder()
		j.Warn(j.Store.Bury(j.rec.Key, gone))
		j.Warn(Discard(j.Store, j.rec))
		return
	}
	j.owe(state.Owed, 0)
	j.Warn(j.Store.Bury(j.rec.Key, gone))
	j.Log.Outcome = calllog.Owed
	j.Warn(fmt.Errorf("some clean-up is owed, see `backstopctl debts`: %s", j.reason()))
}

// Discard drops a record or a debt, and its hold on retained binaries.
func Discard(s *state.Store, rec *state.Record) error {
	if err := rec.Remove(); err != nil {
		return err
	}
	return retain.In(s).Release(rec.Retained, rec.Holder())
}

// owe files what the job has left as a debt, due after a pause.
func (j *job) owe(state state.State, pause time.Duration) {
	isNew := j.rec.Debt == nil
	if isNew {
		j.rec.Debt = j.Store.NewDebt("")
	}
	debt := j.rec.Debt
	debt.Done, debt.Swept, debt.Due = j.done, !j.needsSweep, j.Store.Clock.In(pause)
	debt.Reason = cmp.Or(j.reason(), debt.Reason)
	j.rec.State = state
	if err := j.Store.SaveDebt(j.rec); err != nil {
		j.Warn(fmt.Errorf("cannot record the debt: %w", err))
	}
	schedule(j.Request, j.rec.Provider, debt.Due)
	if isNew && j.Store.CountDebts() > MaxDebts {
		enforceBounds(j.Request)
	}
}

// schedule makes the DELs of a provider look at its debts from due on.
func schedule(r *request.Request, provider string, due clock.Stamp) {
	r.Remember(func(m *state.Memory) { scheduleIn(m, r.Store.Clock, provider, due) })
}

// enforceBounds gives up the debts that are too old or damaged, and the oldest
// of too many.
func enforceBounds(r *request.Request) []Replay {
	listing, err := r.Store.Debts()
	r.Warn(err)
	for _, file := range listing.Unusable {
		if errors.Is(file.Err, state.ErrCorrupt) {
			giveUp(r, calllog.Entry{Reason: file.Err.Error()}, file.Remove)
		}
	}
	debts := listing.Records
	slices.SortFunc(debts, func(a, b *state.Record) int { return cmp.Compare(r.Store.Age(b.Debt), r.Store.Age(a.Debt)) })
	// Dropping a few more than needed keeps the next debts from each reading them all.
	excess := 0
	if len(debts) > MaxDebts {
		excess = len(debts) - MaxDebts + MaxDebts/64
	}
	var dropped []Replay
	for i, debt := range debts {
		if i >= excess && r.Store.Age(debt.Debt) <= MaxDebtAge {
			break
		}
		if lock, err := r.Store.LockAttachment(debt.Key, flock.Now); err == nil {
			dropped = append(dropped, giveUpDebt(r, debt))
			lock.Unlock()
		}
	}
	return dropped
}

func giveUpDebt(r *request.Request, debt *state.Record) Replay {
	reason := fmt.Sprintf("owed for %s, and the bounds are %s and %d debts: %s",
		r.Store.Age(debt.Debt).Round(time.Second), MaxDebtAge, MaxDebts, debt.Debt.Reason)
	giveUp(r, EntryOf(debt, reason), func() error { return Discard(r.Store, debt) })
	return Replay{Debt: debt, Outcome: GivenUp, Reason: reason}
}

func giveUp(r *request.Request, entry calllog.Entry, drop func() error) {
	entry.Time, entry.Verb, entry.Outcome = time.Now(), calllog.GiveUp, calllog.Failed
	// Unless it can be logged it stays: a debt is never dropped in silence.
	err := calllog.Append(r.Store.Dir, entry)
	if err == nil {
		r.Remember(func(m *state.Memory) { m.GivenUp++ })
		err = drop()
	}
	r.Warn(err)
}

// EntryOf starts a log entry about rec.
func EntryOf(rec *state.Record, reason string) calllog.Entry {
	return calllog.Entry{
		Time: time.Now(), Pod: rec.Pod(), ContainerID: rec.ContainerID,
		Via: string(rec.Via), Network: rec.Provider, Reason: reason, Outcome: calllog.OK,
	}
}
