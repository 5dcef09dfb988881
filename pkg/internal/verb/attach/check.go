package attach

import (
	"fmt"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/cni/rtcache"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/procs"
	"github.com/cni-backstop/backstop/pkg/internal/verb/request"
	"github.com/cni-backstop/backstop/pkg/internal/verb/teardown"
)

// Check is CHECK.
func Check(r *request.Request, deadline time.Time) error {
	rec := recordToCheck(r)
	if rec == nil || rec.State != state.Attached || !r.Store.IsLive(rec) {
		return cnierr.New(cnierr.UnknownContainer, "container %s has no attachment on interface %q", r.Call.ContainerID, r.Call.IfName)
	}
	r.Serving(rec.Via, rec.Provider, "")
	if rec.Via == state.ViaFallback {
		if err := r.BridgeOf(rec).Check(rec.Key, r.Call.NetNS, rec.ParsedResult().Current()); err != nil {
			return fmt.Errorf("the attachment on bridge %s is broken: %w", rec.Bridge, err)
		}
		return nil
	}
	list, err := rec.List()
	if err != nil {
		return cnierr.New(cnierr.IO, "the recorded conf is damaged: %w", err)
	}
	if !conflist.AtLeast(list.Version, "0.4.0") || list.DisableCheck {
		r.Log.Reason = "the provider has no CHECK"
		return nil
	}
	p := provider.Recorded(list, r.Call.Dirs())
	if p.Err != nil {
		return cnierr.New(cnierr.TryAgain, "%w", p.Err)
	}
	prev, err := rec.ParsedResult().ForPlugin(list.Version)
	if err != nil {
		return err
	}
	return r.ProviderFailed(list, r.Runner(nil).Each(p.Chain(), r.Call, chain.Prev(prev), deadline))
}

// recordToCheck finds the attachment as DEL would. A pod may have no record
// and yet be sound: it may be older than Backstop, or the disk was full.
func recordToCheck(r *request.Request) *state.Record {
	key := r.Key()
	if rec, err := r.Store.Load(key); err == nil {
		return rec
	}
	if r.Store.Tombstone(key) != nil || procs.IsNested() {
		return nil
	}
	if direct := provider.Direct(r.Config, rtcache.Find(rtcache.Dir, key.ContainerID, key.IfName)); len(direct) > 0 {
		return teardown.RecordOf(r, direct[0])
	}
	rec := teardown.Guess(r)
	if rec.Conf == nil && rec.Via == state.ViaProvider {
		return nil
	}
	return rec
}
