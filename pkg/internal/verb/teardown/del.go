// Package teardown is the verbs that end attachments: DEL, the rollback of a failed ADD, and GC.
package teardown

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/judge/inventory"
	"github.com/cni-backstop/backstop/pkg/internal/judge/policy"
	"github.com/cni-backstop/backstop/pkg/internal/noun/calllog"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/retain"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/noun/sweep"
	"github.com/cni-backstop/backstop/pkg/internal/sys/clock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/podns"
	"github.com/cni-backstop/backstop/pkg/internal/sys/procs"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
	"github.com/cni-backstop/backstop/pkg/internal/verb/debts"
	"github.com/cni-backstop/backstop/pkg/internal/verb/unwind"
)

// deleting is one DEL or rollback.
type deleting struct {
	calllog.Report
	settings *settings.Settings
	store    *state.Store
	debts    *debts.Pass
	call     chain.Call
	key      state.Key
	deadline time.Time
	// served is the record, once its provider has served the whole DEL.
	served *state.Record
}

func newDeleting(c *settings.Settings, s *state.Store, call chain.Call, deadline time.Time) *deleting {
	return &deleting{settings: c, store: s, debts: debts.NewPass(c, s, call), call: call, key: state.KeyOf(call), deadline: deadline}
}

// Delete is DEL. prev is the runtime's prevResult, if it gave one.
func Delete(c *settings.Settings, s *state.Store, call chain.Call, prev json.RawMessage, deadline time.Time) (calllog.Report, error) {
	d := newDeleting(c, s, call, deadline)
	d.debts.NoticeBoot(deadline)
	d.Warn(provider.NoticeReturn(c, s, call.Dirs()))
	lock, err := d.lock()
	if err == nil && d.Reason == "" {
		err = d.delete(prev)
	}
	lock.Unlock()
	return d.finish(), err
}

// lock returns a nil lock if the state folder cannot be written, or, with a
// Reason, if the DEL has nothing to wait for. The holder may be the very call
// whose provider has called back here, and then this one is the inner DEL.
func (d *deleting) lock() (*state.Lock, error) {
	lock, err := d.store.LockAttachment(d.key, flock.Now)
	if err == nil {
		return lock, nil
	}
	if wrapper, isWrapped := inventory.New(d.settings, d.store).Wrapper(d.key, chain.Pod(d.call.Args)); isWrapped && !d.key.Inner {
		d.settings, d.call.Inner, d.key.Inner = d.settings.Behind(wrapper), true, true
		return d.lock()
	}
	switch rec, loadErr := d.store.Load(d.key); {
	case rec == nil && loadErr == nil && d.store.Tombstone(d.key).State == state.Gone:
		d.Reason = "already gone"
	case rec != nil && rec.Wraps || procs.Depth() > 1:
		d.Reason = "called by the provider, which Backstop called"
	default:
		if lock, err = d.store.LockAttachment(d.key, d.deadline); errors.Is(err, flock.ErrBusy) {
			return nil, cnierr.New(cnierr.TryAgain, "another call is still at work on this attachment: try again")
		}
		d.Warn(err)
	}
	return lock, nil
}

func (d *deleting) delete(prev json.RawMessage) error {
	found := inventory.New(d.settings, d.store).Trace(d.call)
	d.Warn(found.Err)
	switch policy.SourceOf(found.Traces) {
	case policy.FromRecord:
		return d.fromRecord(found.Own, "from its record")
	case policy.FromDebts:
		if found.Own != nil {
			d.debts.Abandon(found.Own, state.RebootReason, d.deadline)
		}
		return d.fromDebts()
	case policy.FromCache:
		return d.fromCache(found)
	case policy.FromGuess:
		return d.fromGuess(found, prev)
	case policy.FromNothing:
		d.Reason = "the state cannot be read, and this may be a repeated DEL"
		return nil
	default:
		tombstone := d.store.Tombstone(d.key)
		d.Reason = "already gone"
		d.Warn(retain.Hold{ID: tombstone.Retained, Holder: tombstone.Holder}.Release(d.store))
		return nil
	}
}

// fromRecord tears down an attachment of this boot.
func (d *deleting) fromRecord(rec *state.Record, source string) error {
	defer rec.Close()
	d.Via, d.Network, d.Reason = string(rec.Via), rec.Provider, source
	t := unwind.New(d.settings, d.store, rec, d.callFor(rec))
	d.deadline = d.deadline.Add(t.TimeFor() - d.settings.Timeouts.Del) // Its provider may be known to need more.
	// Anything but a first DEL of a whole attachment in its namespace may leave rules behind.
	t.NeedsSweep = t.NeedsSweep || rec.State != state.Attached || podns.Probe(t.Call.NetNS) != nil

	change := state.Change{State: state.Deleting}
	if rec.DelBegan == nil {
		change.DelBegan = new(d.store.Clock.Now())
	}
	var patientUntil time.Time
	// Patience that is not on disk would start anew with each DEL, and never end.
	if rec.Note(change) == nil || change.DelBegan == nil {
		patientUntil = d.endOfPatience(*rec.DelBegan)
	}
	if err := t.RunPlugins(patientUntil, d.deadline); err != nil {
		// Some runtimes never retry, so the debt is recorded now. Until patience
		// ends, it is left to those that do.
		d.debts.File(t, state.Deleting, time.Until(patientUntil))
		d.Warn(append(t.Warnings, d.store.WriteTombstone(d.key, state.Tombstone{State: state.Owed, KeepLink: rec.ForeignLink}))...)
		d.Conf = t.List
		return err
	}
	d.conclude(t)
	return nil
}

// fromDebts answers a DEL for an attachment that has already become a debt,
// which may since have been settled.
func (d *deleting) fromDebts() error {
	owed, err := d.store.DebtsOf(d.key, chain.Pod(d.call.Args))
	d.Reason, d.Owed = "already torn down", err != nil
	d.Warn(err)
	for _, debt := range owed {
		if debt.State == state.Deleting && d.store.IsOfThisBoot(debt) {
			return d.fromRecord(debt, "from its record")
		}
	}
	// The interface goes first, since a replay frees its address.
	if tombstone := d.store.Tombstone(d.key); tombstone.State != "" && !tombstone.KeepLink && !d.store.Clock.IsEarlier(tombstone.At.Boot) {
		d.Warn(sweep.Interface(d.call.NetNS, d.call.IfName))
	}
	for _, debt := range owed {
		d.Via, d.Network, d.Reason = string(debt.Via), debt.Provider, "from its debt"
		d.Owed = d.debts.ReplayLocked(debt, d.deadline).Outcome != debts.Settled || d.Owed
	}
	if err == nil { // A debt that could not be read may still want a DEL in the namespace.
		d.Warn(d.store.WriteTombstone(d.key, state.Tombstone{State: state.Gone}))
	}
	return nil
}

// fromCache tears down a pod that is older than Backstop.
func (d *deleting) fromCache(found inventory.Found) error {
	rec := found.Older.Record
	rec.SetPaths(d.call)
	if found.Record == policy.Damaged {
		d.Warn(d.store.RemoveDamaged(d.key))
	}
	d.Warn(d.store.Begin(rec), d.store.UpdateProvider(d.settings.Network, func(h *state.ProviderHistory) { h.Served = true }))
	return d.fromRecord(rec, "from the runtime's cache")
}

// RollBack undoes an ADD that came as far as progress. It leaves a debt rather
// than an error, so that the runtime's retries cannot use up the range.
func RollBack(c *settings.Settings, s *state.Store, call chain.Call, rec *state.Record, progress chain.Progress, deadline time.Time) calllog.Report {
	d, t := newDeleting(c, s, call, deadline), unwind.New(c, s, rec, call)
	t.Undo(progress)
	t.NeedsSweep = true
	change := state.Change{State: state.Deleting, Refused: true}
	if progress.Result != nil && rec.Via == state.ViaProvider {
		change.Result = progress.Result.JSON
	}
	_ = rec.Note(change)                    // A record that cannot be written has been warned of.
	_ = t.RunPlugins(time.Time{}, deadline) // Without patience nothing stops it.
	if d.conclude(t); progress.Ran == 0 {
		d.served = nil
	}
	return d.finish()
}

// conclude ends a teardown after which the runtime is told that the attachment is gone.
func (d *deleting) conclude(t *unwind.Teardown) {
	t.Finish(d.deadline)
	rec := t.Record
	d.Swept, d.Owed = t.Swept, !t.IsFinished()
	d.Warn(t.Warnings...)
	if d.Owed {
		d.debts.File(t, state.Owed, 0)
		d.Warn(fmt.Errorf("some clean-up is owed, see `backstopctl debts`: %s", t.Reason()),
			d.store.WriteTombstone(d.key, state.Tombstone{State: state.Gone}))
		return
	}
	d.served = rec
	d.Warn(safefile.Remove(rec.CacheEntry), // Nothing else would remove an older pod's entry.
		d.store.WriteTombstone(d.key, state.Tombstone{State: state.Gone, Retained: rec.Retained, Holder: rec.Holder()}),
		unwind.Discard(d.store, rec))
}

func (d *deleting) finish() calllog.Report {
	if d.served != nil {
		d.debts.AfterServedDel(d.served, d.deadline)
	}
	d.Warn(d.debts.Warnings...)
	return d.Report
}

func (d *deleting) endOfPatience(began clock.Stamp) time.Time {
	return time.Now().Add(d.settings.Teardown.Patience - d.store.Clock.Since(began))
}

// callFor is this call, with what it lacks taken from the ADD.
func (d *deleting) callFor(rec *state.Record) chain.Call {
	call := d.call
	if call.Args == "" {
		call.Args = rec.Args
	}
	call.RuntimeConfig = conflist.Object{}
	maps.Copy(call.RuntimeConfig, rec.RuntimeConfig)
	maps.Copy(call.RuntimeConfig, d.call.RuntimeConfig)
	if rec.HadNetNS && podns.IsGone(call.NetNS) { // Plugins fail on a plain file, but accept no path at all.
		call.NetNS = ""
	}
	return call
}
