// Package debts files the clean-up that could not be done, and does it later.
package debts

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/judge/inventory"
	"github.com/cni-backstop/backstop/pkg/internal/judge/policy"
	"github.com/cni-backstop/backstop/pkg/internal/noun/calllog"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/clock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
	"github.com/cni-backstop/backstop/pkg/internal/verb/unwind"
)

// Pass is one call's, or one reconcile's, work on the debts of a store.
type Pass struct {
	calllog.Warnings

	settings  *settings.Settings
	store     *state.Store
	inventory *inventory.Inventory
	// base has the environment and the CNI_PATH that replays start from.
	base chain.Call
	// finish is the one step that changes the kernel, which unit tests must not.
	finish func(*unwind.Teardown, time.Time)
}

// NewPass reads nothing yet. Of call it takes only the environment, CNI_PATH and stderr.
func NewPass(c *settings.Settings, s *state.Store, call chain.Call) *Pass {
	return &Pass{
		settings: c, store: s, inventory: inventory.New(c, s), finish: (*unwind.Teardown).Finish,
		base: chain.Call{Env: call.Env, Path: call.Path, Stderr: call.Stderr},
	}
}

// File saves what t has left as a debt, due after a pause.
func (p *Pass) File(t *unwind.Teardown, as state.State, pause time.Duration) {
	rec, entry := t.Record, t.Record.CacheEntry
	isNew := rec.Debt == nil
	if isNew {
		rec.Debt = p.store.NewDebt("")
	}
	debt := rec.Debt
	debt.Done, debt.Swept, debt.Due, debt.Reason = t.Done, !t.NeedsSweep, p.store.Clock.In(pause), cmp.Or(t.Reason(), debt.Reason)
	rec.State, rec.CacheEntry = as, ""
	if err := p.store.SaveDebt(rec); err != nil {
		p.Warn(fmt.Errorf("cannot record the debt: %w", err))
		return
	}
	p.Warn(safefile.Remove(entry)) // The debt is the proof from now on.
	if isNew {
		p.schedule(rec.Provider, debt.Due)
	}
	// Counting for one debt in many keeps the cost of an outage's retries flat.
	if isNew && rand.N(spareRoom) == 0 {
		p.enforceCount()
	}
}

// schedule makes the DELs of a provider look at its debts from due on, at the latest.
func (p *Pass) schedule(provider string, due clock.Stamp) {
	c := p.store.Clock
	p.Warn(p.store.UpdateHistory(func(h *state.History) {
		if next, ok := h.NextReplay[provider]; !ok || !c.Reached(next) && c.Since(due) > c.Since(next) {
			h.NextReplay[provider] = due
		}
	}))
}

// spareRoom is how far below their bound the debts are cut, so that the next ones need not each read them all.
const spareRoom = policy.MaxDebts / 64

// enforceCount gives up the oldest of too many debts. Those of refused ADDs go
// first, and one that was never tried stays.
func (p *Pass) enforceCount() (givenUp []Replay) {
	if paths, _ := p.store.DebtPaths(); len(paths) <= policy.MaxDebts { // A debt that is not seen only stays.
		return nil
	}
	debts, _ := p.store.Debts()
	slices.SortFunc(debts, func(a, b *state.Record) int { return cmp.Compare(p.store.Age(b.Debt), p.store.Age(a.Debt)) })
	refused := slices.DeleteFunc(slices.Clone(debts), func(d *state.Record) bool { return !d.Refused })
	ran := slices.DeleteFunc(slices.Clone(debts), func(d *state.Record) bool { return d.Refused || d.DelBegan == nil && d.Debt.Attempts == 0 })
	excess := len(debts) - policy.MaxDebts + spareRoom
	if len(debts)-len(refused) <= policy.MaxDebts {
		ran = nil
	}
	for _, debt := range slices.Concat(refused, ran) {
		if len(givenUp) >= excess {
			break
		}
		if lock, err := p.store.LockAttachment(debt.Key, flock.Now); err == nil {
			givenUp = append(givenUp, p.giveUp(debt, fmt.Sprintf("there are more than %d debts", policy.MaxDebts)))
			lock.Unlock()
		}
	}
	return givenUp
}

func (p *Pass) giveUp(debt *state.Record, why string) Replay {
	reason := fmt.Sprintf("%s; owed for %s: %s", why, p.store.Age(debt.Debt).Round(time.Second), debt.Debt.Reason)
	p.drop(entryOf(debt, calllog.GiveUp, reason), func() error { return unwind.Discard(p.store, debt) })
	return Replay{Debt: debt, Outcome: GivenUp, Reason: reason}
}

// drop leaves a debt whose end cannot be logged: none is dropped in silence.
func (p *Pass) drop(entry calllog.Entry, remove func() error) {
	entry.Outcome = calllog.Failed
	err := calllog.Append(p.store.Dir, entry)
	if err == nil {
		err = errors.Join(p.store.UpdateHistory(func(h *state.History) { h.GivenUp++ }), remove())
	}
	p.Warn(err)
}

// Forget drops a debt unpaid, and logs that it did.
func Forget(s *state.Store, debt *state.Record) error {
	const patience = 5 * time.Second
	lock, err := s.LockAttachment(debt.Key, time.Now().Add(patience))
	if err != nil {
		return fmt.Errorf("debt %s is being replayed, or the state cannot be written: %w", debt.Serial, err)
	}
	defer lock.Unlock()
	fresh, err := debt.Reload()
	if fresh == nil {
		return cmp.Or(err, fmt.Errorf("debt %s has changed meanwhile: list the debts again", debt.Serial))
	}
	// Forgetting must work on a full disk too, where it may be the remedy.
	return errors.Join(unwind.Discard(s, fresh), calllog.Append(s.Dir, entryOf(fresh, calllog.Forget, "forgotten on request")))
}

// Clear sweeps all that provably belongs to the container of a debt whose
// provider has gone, and then forgets it.
func (p *Pass) Clear(debt *state.Record) error {
	lock, err := p.store.LockAttachment(debt.Key, flock.Now)
	if p.inventory.Refresh(); err == nil && p.inventory.HasInterface(debt) {
		err = errors.New("its container may still be live")
	}
	if err == nil {
		err = unwind.New(p.settings, p.store, debt, p.callFor(debt)).ClearAll(time.Now().Add(p.settings.Timeouts.Del))
	}
	if lock.Unlock(); err != nil {
		return fmt.Errorf("clear debt %s: %w", debt.Serial, err)
	}
	return Forget(p.store, debt)
}

func entryOf(rec *state.Record, verb, reason string) calllog.Entry {
	return calllog.Entry{
		Time: time.Now(), Verb: verb, Pod: rec.Pod(), ContainerID: rec.ContainerID,
		Via: string(rec.Via), Network: rec.Provider, Reason: reason, Outcome: calllog.OK,
	}
}
