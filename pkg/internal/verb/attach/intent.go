package attach

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/judge/policy"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/retain"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/clock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/podns"
)

// intent is a record that is visible, and on its way to the disk. The slow
// parts, syncing it and copying binaries, go on while the pod is attached.
type intent struct {
	*state.Record
	store    *state.Store
	deadline time.Time
	set      retain.Set
	// writeErr says why the record is not visible, or, after wait, not durable.
	writeErr       error
	synced, copied func() error
}

func (a *adding) newRecord(via state.Via, network, reason string) *state.Record {
	a.Via, a.Network, a.Reason = string(via), network, reason
	rec := a.store.NewRecord(a.settings.Network, a.call)
	rec.Via, rec.Provider, rec.HadNetNS, rec.ForeignLink = via, network, podns.Probe(rec.NetNS) == nil, a.hadLink != policy.No
	return rec
}

// tracked returns the call with a hook that notes its plugins in rec.
func (a *adding) tracked(rec *state.Record) chain.Call {
	call := a.call
	call.Started = a.store.Tracker(rec)
	return call
}

// begin records rec, with p's plugins if p is set.
func (a *adding) begin(rec *state.Record, p *provider.Provider) *intent {
	in := &intent{Record: rec, store: a.store, deadline: a.deadline}
	if p != nil {
		rec.Conf, rec.RuntimeConfig = p.List.JSON(), a.call.Capabilities(p.List)
		if a.settings.Teardown.Retain {
			in.set = retain.SetOf(p, a.call.Dirs())
		}
	}
	rec.Retained = in.set.ID
	if in.writeErr = a.store.Begin(rec); in.writeErr == nil {
		in.synced, in.copied = background(rec.Sync, a.end), in.retain()
	}
	return in
}

// retain takes the record's hold, and returns a function that waits for the copies.
func (in *intent) retain() func() error {
	const longestCopy = 30 * time.Second
	isWhole, err := retain.HoldOf(in.Record).Take(in.store)
	if set := in.set; !isWhole && err == nil {
		return background(func() error { return set.Copy(in.store) }, clock.Within(longestCopy, in.deadline))
	}
	return func() error { return err }
}

// wait returns once the slow parts are done. Its error only says why the pod has no copies.
func (in *intent) wait() error {
	if in.synced == nil { // Nothing was begun.
		return nil
	}
	in.writeErr = in.synced()
	if err := in.copied(); in.set.IsCurrent() {
		return err
	}
	// An installer was at work, so what has just run is not what was copied.
	stale := retain.HoldOf(in.Record)
	if in.set = in.set.Anew(); in.set.ID == "" || in.set.ID == stale.ID {
		return nil
	}
	return errors.Join(in.Note(state.Change{Retained: in.set.ID}), in.retain()(), stale.Release(in.store))
}

// attached ends the intent. It fails unless the record is on the disk.
func (in *intent) attached(result *chain.Result) error {
	return cmp.Or(in.writeErr, in.Note(state.Change{State: state.Attached, Result: result.JSON}))
}

// background starts work, and returns a function that waits for it until the deadline.
func background(work func() error, deadline time.Time) func() error {
	done := make(chan error, 1)
	go func() {
		defer func() {
			if p := recover(); p != nil {
				done <- fmt.Errorf("internal error: %v", p)
			}
		}()
		done <- work()
	}()
	return func() error {
		select {
		case err := <-done:
			return err
		case <-time.After(max(time.Second, time.Until(deadline))):
			return errors.New("the disk of stateDir did not answer in time")
		}
	}
}
