package teardown

import (
	"errors"
	"maps"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/noun/calllog"
	"github.com/cni-backstop/backstop/pkg/internal/noun/retain"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/noun/sweep"
	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/podns"
	"github.com/cni-backstop/backstop/pkg/internal/sys/procs"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
	"github.com/cni-backstop/backstop/pkg/internal/verb/request"
)

// Delete is DEL.
func Delete(r *request.Request, deadline time.Time) error {
	NoticeBoot(r, deadline)
	lock, err := r.Store.LockAttachment(r.Key(), flock.Now)
	if err != nil && isRedundant(r) {
		return nil
	}
	if errors.Is(err, flock.ErrBusy) {
		lock, err = r.Store.LockAttachment(r.Key(), deadline)
	}
	if errors.Is(err, flock.ErrBusy) {
		return cnierr.New(cnierr.TryAgain, "another call is still at work on this attachment: try again")
	}
	r.Warn(err)
	defer lock.Unlock()

	served, err := deleteLocked(r, deadline)
	lock.Unlock()
	if served != nil {
		AfterServedDel(r, served, deadline)
	}
	if err == nil {
		r.RetireBridge()
	}
	return err
}

// isRedundant reports whether a DEL that could not get the lock has nothing to
// wait for. The holder may be the very call whose provider has looped back here.
func isRedundant(r *request.Request) bool {
	rec, err := r.Store.Load(r.Key())
	switch tomb := r.Store.Tombstone(r.Key()); {
	case safefile.IsAbsent(err) && tomb != nil && tomb.State == state.Gone:
		r.Log.Reason = "already gone"
	case err == nil && rec.Looped || procs.IsNested():
		r.Log.Reason = "called by the provider, which Backstop called"
	default:
		return false
	}
	return true
}

// deleteLocked returns the record, if its provider served the whole DEL.
func deleteLocked(r *request.Request, deadline time.Time) (served *state.Record, err error) {
	rec, loadErr := r.Store.Load(r.Key())
	if loadErr == nil && r.Store.IsLive(rec) {
		return deleteRecorded(r, rec, "its record", deadline)
	}
	if loadErr == nil {
		Abandon(r, rec, state.RebootReason, deadline)
		return deleteOwed(r, r.Store.DebtsOf(r.Key()), deadline)
	}
	if !safefile.IsAbsent(loadErr) {
		r.Warn(loadErr)
		return deleteUnrecorded(r, loadErr, deadline)
	}
	tomb := r.Store.Tombstone(r.Key())
	if tomb != nil && tomb.State == state.Gone {
		r.Log.Reason = "already gone"
		r.Warn(retain.In(r.Store).Release(tomb.Retained, tomb.Holder))
		return nil, nil
	}
	if debts := r.Store.DebtsOf(r.Key()); len(debts) > 0 || tomb != nil && tomb.State == state.Owed {
		return deleteOwed(r, debts, deadline)
	}
	return deleteUnrecorded(r, loadErr, deadline)
}

// deleteRecorded tears down an attachment of this boot, at the runtime's request.
func deleteRecorded(r *request.Request, rec *state.Record, source string, deadline time.Time) (*state.Record, error) {
	defer rec.Close()
	r.Serving(rec.Via, rec.Provider, "from "+source)
	j := newJob(r, rec, recordedCall(r, rec))
	// Anything but a first DEL of a whole attachment in its namespace may leave rules behind.
	j.needsSweep = j.needsSweep || rec.State != state.Attached || !podns.Exists(j.call.NetNS)

	change := state.Change{State: state.Deleting}
	if rec.DelBegan == nil {
		now := r.Store.Clock.Now()
		change.DelBegan = &now
	}
	// Patience that is not on disk would start anew with each DEL, and never end.
	isTimed := rec.Note(change) == nil || change.DelBegan == nil
	patienceLeft := func() time.Duration { return r.Config.Teardown.Patience - r.Store.Clock.Since(*rec.DelBegan) }
	j.isPatient = func() bool { return isTimed && patienceLeft() > 0 }

	if err := j.unwind(deadline); err != nil {
		// Some runtimes never retry, so the debt is recorded now. Until patience
		// ends, it is left to those that do.
		j.owe(state.Deleting, patienceLeft())
		r.Warn(r.Store.Bury(rec.Key, state.Tombstone{State: state.Owed, KeepLink: rec.ForeignLink}))
		return nil, r.ProviderFailed(j.list, err)
	}
	j.cleanUp(deadline)
	j.conclude()
	if !j.isFinished() {
		return nil, nil
	}
	return rec, nil
}

// recordedCall is this call, with what it lacks taken from the ADD.
func recordedCall(r *request.Request, rec *state.Record) chain.Call {
	call := r.Call
	if call.Args == "" {
		call.Args = rec.Args
	}
	call.RuntimeConfig = conflist.Object{}
	maps.Copy(call.RuntimeConfig, rec.RuntimeConfig)
	maps.Copy(call.RuntimeConfig, r.Call.RuntimeConfig)
	if rec.HadNetNS && !podns.Exists(call.NetNS) { // Plugins fail on a plain file, but accept no path at all.
		call.NetNS = ""
	}
	return call
}

// deleteOwed answers a DEL for an attachment that has already become a debt,
// which may since have been settled.
func deleteOwed(r *request.Request, debts []*state.Record, deadline time.Time) (*state.Record, error) {
	r.Log.Reason = "already torn down"
	for _, debt := range debts {
		if debt.State == state.Deleting && r.Store.IsLive(debt) {
			return deleteRecorded(r, debt, "its record", deadline)
		}
	}
	// The interface goes first, since a replay frees its address.
	if tomb := r.Store.Tombstone(r.Key()); tomb != nil && !tomb.KeepLink && !r.Store.Clock.IsEarlier(tomb.At.Boot) {
		r.Warn(sweep.Interface(r.Call.NetNS, r.Call.IfName))
	}
	for _, debt := range debts {
		r.Serving(debt.Via, debt.Provider, "from its debt")
		if replayLocked(r, debt, nil, deadline).Outcome != Settled {
			r.Log.Outcome = calllog.Owed
		}
	}
	r.Warn(r.Store.Bury(r.Key(), state.Tombstone{State: state.Gone}))
	return nil, nil
}

// RollBack undoes an ADD that came as far as progress. It leaves a debt rather
// than an error, so that the runtime's retries cannot use up the range.
func RollBack(r *request.Request, rec *state.Record, progress chain.Progress, deadline time.Time) {
	j := newJob(r, rec, r.Call)
	j.prev, j.needsSweep = func() *chain.Result { return progress.Result }, true
	for i := progress.Ran; i < len(j.list.Plugins); i++ {
		j.done = append(j.done, i)
	}
	change := state.Change{State: state.Deleting}
	if progress.Result != nil && rec.Via == state.ViaProvider {
		change.Result = progress.Result.JSON
	}
	_ = rec.Note(change)   // A record that cannot be written has been warned of.
	_ = j.unwind(deadline) // Without patience nothing stops it.
	j.cleanUp(deadline)
	j.conclude()
	if j.isFinished() && progress.Ran > 0 {
		AfterServedDel(r, rec, deadline)
	}
}
