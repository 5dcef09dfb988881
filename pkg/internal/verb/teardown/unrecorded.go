package teardown

import (
	"errors"
	"fmt"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/cni/rtcache"
	"github.com/cni-backstop/backstop/pkg/internal/noun/bridge"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/retain"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
	"github.com/cni-backstop/backstop/pkg/internal/verb/request"
)

// deleteUnrecorded tears down an attachment whose record could not be loaded.
func deleteUnrecorded(r *request.Request, loadErr error, deadline time.Time) (served *state.Record, err error) {
	key, isNewer := r.Key(), errors.Is(loadErr, state.ErrNewer)
	cache := rtcache.Find(rtcache.Dir, key.ContainerID, key.IfName)
	direct := provider.Direct(r.Config, cache)
	if len(direct) > 0 && !r.Bridge().Holds(key) {
		rec := RecordOf(r, direct[0])
		if !isNewer {
			r.Warn(r.Store.Begin(rec))
		}
		// The record takes over from the entry, which nothing else would remove.
		defer func() { r.Warn(safefile.Remove(direct[0].Path)) }()
		r.RememberProvider(func(h *state.NetworkMemory) { h.Served = true })
		return deleteRecorded(r, rec, "the runtime's cache", deadline)
	}

	if err := guess(r, deadline); err != nil {
		return nil, err
	}
	r.Warn(r.Store.Bury(key, state.Tombstone{State: state.Gone}))
	for _, path := range cache.Corrupt {
		r.Warn(safefile.Remove(path))
	}
	if !isNewer {
		for _, hold := range holdsOf(r) {
			r.Warn(retain.In(r.Store).Release(hold.ID, hold.Holder))
		}
		r.Warn(r.Store.RemoveDamaged(key))
	}
	return nil, nil
}

// ClearDamaged tears down the dead attachment whose damaged record is in an ADD's way.
func ClearDamaged(r *request.Request, loadErr error, deadline time.Time) {
	asDel := *r
	asDel.Call.NetNS = ""
	_, err := deleteUnrecorded(&asDel, loadErr, deadline)
	if err != nil {
		r.Warn(fmt.Errorf("%w, and its teardown failed: %s", loadErr, asDel.Log.Error))
	}
}

// RecordOf returns the unwritten record of a pod that a provider attached without Backstop.
func RecordOf(r *request.Request, entry *rtcache.Entry) *state.Record {
	call := r.Call
	call.ContainerID, call.IfName, call.NetNS, call.Args = entry.ContainerID, entry.IfName, entry.NetNS, entry.Args()
	rec := r.Store.NewRecord(r.Config.Network, call)
	rec.State, rec.Via, rec.Provider, rec.Conf = state.Attached, state.ViaProvider, entry.List.Name, entry.List.JSON()
	rec.RuntimeConfig, rec.HadNetNS = entry.CapabilityArgs, true
	if result := entry.ParsedResult(); result != nil {
		rec.Result = result.JSON
	}
	return rec
}

// holdsOf returns the holds of the call's attachment that no debt accounts for.
func holdsOf(r *request.Request) []retain.Hold {
	owed := map[string]bool{}
	for _, debt := range r.Store.DebtsOf(r.Key()) {
		owed[debt.Holder()] = true
	}
	var holds []retain.Hold
	for _, hold := range retain.In(r.Store).Holds() {
		if hold.IsOf(r.Key()) && !owed[hold.Holder] {
			holds = append(holds, hold)
		}
	}
	return holds
}

// guess tries the bridge or else today's provider, and sweeps. It may be wrong
// about the provider, so it creates no debt.
func guess(r *request.Request, deadline time.Time) error {
	j := newJob(r, Guess(r), r.Call)
	j.call, j.needsSweep = recordedCall(r, j.rec), true
	// A guess has no record to hold its patience, so a tombstone does.
	began := r.Store.Clock.Now()
	if tomb := r.Store.Tombstone(r.Key()); tomb != nil && tomb.State == state.Deleting {
		began = tomb.At
	}
	j.isPatient = func() bool {
		return r.Store.Clock.Since(began) < r.Config.Teardown.Patience &&
			r.Store.Bury(r.Key(), state.Tombstone{State: state.Deleting, At: began}) == nil
	}
	if err := j.unwind(deadline); err != nil {
		return r.ProviderFailed(j.list, err)
	}
	j.cleanUp(deadline)
	r.Log.Swept = j.swept
	if !j.isFinished() {
		r.Warn(fmt.Errorf("this pod has no record, so no debt is kept for: %s", j.reason()))
	}
	return nil
}

// Guess returns the likeliest record of the call's attachment, which has none.
func Guess(r *request.Request) *state.Record {
	rec := r.Store.NewRecord(r.Config.Network, r.Call)
	rec.Via, rec.Provider, rec.HadNetNS = state.ViaProvider, r.Config.Network, true
	if holds := holdsOf(r); len(holds) > 0 {
		rec.Retained = holds[0].ID
	}
	var list *conflist.List
	if r.Bridge().Holds(r.Key()) {
		rec.Via, rec.Provider, rec.Bridge = state.ViaFallback, bridge.NetworkName(r.Config.Network), r.Config.Fallback.Bridge
		list = bridge.Extras(r.Config.Network, r.Call.RuntimeConfig)
		r.Serving(rec.Via, rec.Provider, "no record, but it is on the bridge")
	} else if p := provider.Discover(r.Config, r.Call.Dirs()); p.List != nil && p.State != provider.Loop {
		rec.Provider, list = p.List.Name, p.List
		r.Serving(rec.Via, rec.Provider, "no record, so today's provider is a guess")
	} else {
		r.Log.Reason = "no record and no provider"
	}
	if list != nil {
		rec.Conf = list.JSON()
	}
	if prev, err := chain.ParseResult(r.Prev, r.Config.Version); err == nil {
		rec.State, rec.Result = state.Attached, prev.JSON
	}
	return rec
}
