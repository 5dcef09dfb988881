// Package attach is the verbs that concern live pods: ADD, CHECK and STATUS.
package attach

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/rtcache"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/podns"
	"github.com/cni-backstop/backstop/pkg/internal/sys/procs"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
	"github.com/cni-backstop/backstop/pkg/internal/verb/request"
	"github.com/cni-backstop/backstop/pkg/internal/verb/teardown"
)

// debtBudget is the most that an ADD spends on debts that would have to wait for its pod.
const debtBudget = 5 * time.Second

// adding is one ADD, under the attachment's lock.
type adding struct {
	*request.Request
	// deadline is for the work, and end for the whole call, with its rollback.
	deadline, end time.Time
	debtTime      time.Duration
	prev          *chain.Result
	// hadLink says that the pod's interface was there before this call.
	hadLink bool
}

// Add is ADD. It returns the result in the runtime's version.
func Add(r *request.Request, end time.Time) (json.RawMessage, error) {
	const longestRollback = 10 * time.Second
	a := &adding{Request: r, end: end, deadline: end.Add(-min(r.Config.Timeouts.Add/5, longestRollback))}
	a.debtTime = min(debtBudget, r.Config.Timeouts.Add/2)
	if r.Prev != nil {
		var err error
		if a.prev, err = chain.ParseResult(r.Prev, r.Config.Version); err != nil {
			return nil, cnierr.New(cnierr.Decoding, "prevResult is unusable: %w", err)
		}
	}
	teardown.NoticeBoot(r, a.deadline)
	lock, err := a.lock()
	if err != nil {
		return nil, err
	}
	defer lock.Unlock()

	p := provider.DiscoverPatiently(r.Config, r.Call.Dirs(), a.deadline)
	r.Observe(p)
	a.hadLink = podns.HasLink(r.Call.NetNS, r.Call.IfName)
	if err := a.clearPredecessor(p); err != nil {
		return nil, err
	}
	switch p.State {
	case provider.Complete:
		return a.viaProvider(p)
	case provider.Missing:
		return a.viaBridge(p)
	default:
		return nil, a.refuse(p.Err)
	}
}

// lock returns a nil lock if the state folder cannot be written. Runtimes never
// overlap two ADDs of one attachment, so one that finds another at work has
// been called by that one's provider.
func (a *adding) lock() (*state.Lock, error) {
	lock, err := a.Store.LockAttachment(a.Key(), flock.Now)
	if err == nil {
		return lock, nil
	}
	if errors.Is(err, flock.ErrBusy) {
		if rec, loadErr := a.Store.Load(a.Key()); loadErr == nil && rec.State == state.Intent {
			defer rec.Close()
			a.Warn(rec.Note(state.Change{Looped: true}))
			return nil, provider.LoopError("another ADD of this attachment is running, so its provider")
		}
	}
	if procs.IsNested() {
		return nil, provider.LoopError("the provider")
	}
	if lock, err = a.Store.LockAttachment(a.Key(), a.deadline); errors.Is(err, flock.ErrBusy) {
		return nil, cnierr.New(cnierr.TryAgain, "another call is still at work on this attachment: try again")
	}
	a.Warn(err)
	return lock, nil
}

// clearPredecessor deals with an earlier attachment that had the same key.
func (a *adding) clearPredecessor(p *provider.Provider) error {
	rec, err := a.Store.Load(a.Key())
	if safefile.IsAbsent(err) {
		rec = a.directPredecessor(p)
	}
	switch {
	case errors.Is(err, state.ErrNewer):
		return cnierr.New(cnierr.IO, "%w: install that release again, or give the container another ID", err)
	case err == nil && a.Store.IsLive(rec) && a.stillHasLink(rec), errors.Is(err, state.ErrCorrupt) && a.hadLink && a.prev == nil:
		return a.linkExistsError()
	}
	deadline := time.Now().Add(a.debtTime)
	if errors.Is(err, state.ErrCorrupt) && !a.hadLink {
		teardown.ClearDamaged(a.Request, err, deadline)
	}
	if rec != nil {
		teardown.Abandon(a.Request, rec, "an ADD repeated its container ID", deadline)
	}
	if a.Store.Exhume(a.Key()) || rec != nil {
		teardown.BeforeReuse(a.Request, deadline)
	}
	a.debtTime = time.Until(deadline)
	return nil
}

func (a *adding) stillHasLink(rec *state.Record) bool {
	return a.hadLink || podns.HasLink(rec.NetNS, rec.IfName)
}

func (a *adding) linkExistsError() error {
	return fmt.Errorf("container %s already has interface %q: DEL must come before another ADD", a.Call.ContainerID, a.Call.IfName)
}

// directPredecessor returns the dead attachment that the provider made for this
// key before Backstop was there, if there is one.
func (a *adding) directPredecessor(p *provider.Provider) *state.Record {
	if p.List == nil || a.hadLink {
		return nil
	}
	entry, err := rtcache.Load(filepath.Join(rtcache.Dir, rtcache.FileName(p.List.Name, a.Call.ContainerID, a.Call.IfName)))
	if err != nil || provider.CallsBackstop(a.Config, entry.List) || podns.HasLink(entry.NetNS, entry.IfName) ||
		(state.Key{ContainerID: entry.ContainerID, IfName: entry.IfName}) != a.Key() {
		return nil
	}
	rec := teardown.RecordOf(a.Request, entry)
	if a.Store.Begin(rec) == nil {
		a.Warn(os.Remove(entry.Path))
	}
	return rec
}

// refuse ends an ADD that made nothing, so that the DEL which follows it has
// nothing to do. If the pod has an interface, that DEL must find its owner.
func (a *adding) refuse(err error) error {
	if !a.hadLink {
		a.Warn(a.Store.Bury(a.Key(), state.Tombstone{State: state.Gone}))
	}
	return err
}

// Refuse is the end of an ADD whose settings are wrong.
func Refuse(r *request.Request, err error) error {
	if r.Store.Has(r.Key()) || r.Store.Tombstone(r.Key()) != nil {
		return err
	}
	a := adding{Request: r, hadLink: podns.HasLink(r.Call.NetNS, r.Call.IfName)}
	return a.refuse(err)
}

// rollbackDeadline is the end of the call, but leaves a short timeouts.add enough to clean up.
func (a *adding) rollbackDeadline() time.Time {
	const least = time.Second
	return time.Now().Add(min(max(time.Until(a.end), least), a.Config.Timeouts.Del))
}
