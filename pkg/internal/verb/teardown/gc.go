package teardown

import (
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/cni/rtcache"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/procs"
	"github.com/cni-backstop/backstop/pkg/internal/verb/request"
)

// validKeys carry GC's list. The second is the name in one edition of the spec.
var validKeys = []string{"cni.dev/valid-attachments", "cni.dev/attachments"}

// Collect is GC, of the entry that the runtime sent.
func Collect(r *request.Request, entry conflist.Object, deadline time.Time) error {
	var valid []state.Key
	for _, key := range slices.Backward(validKeys) {
		if list := entry.Get(key); list != nil && json.Unmarshal(list, &valid) != nil {
			return cnierr.New(cnierr.Decoding, "%q must be a list of attachments", key)
		}
	}
	lock, err := r.Store.Lock("gc/"+r.Config.Network, flock.Now)
	if errors.Is(err, flock.ErrBusy) || err != nil && procs.IsNested() {
		r.Log.Reason = "another GC of this network is running"
		return nil
	}
	defer lock.Unlock()

	NoticeBoot(r, deadline)
	if valid == nil {
		r.Log.Reason = "no list of valid attachments, so none is removed"
	} else {
		abandonUnlisted(r, valid, deadline)
	}
	Tidy(r, deadline)
	// Half of the time is the provider's, should its DEL hang.
	ReplayAll(r, func(*state.Record) bool { return true }, within(time.Until(deadline)/2, deadline))
	r.RetireBridge()
	if valid == nil {
		return nil
	}
	return forward(r, valid, deadline)
}

func abandonUnlisted(r *request.Request, valid []state.Key, deadline time.Time) {
	isValid := map[state.Key]bool{}
	for _, key := range valid {
		isValid[key] = true
	}
	abandonWhere(r, func(rec *state.Record) string {
		if rec.Network != r.Config.Network || isValid[rec.Key] {
			return ""
		}
		return "GC found that the runtime no longer has it"
	}, deadline)
}

func forward(r *request.Request, valid []state.Key, deadline time.Time) error {
	p := provider.Discover(r.Config, r.Call.Dirs())
	if p.State != provider.Complete || !conflist.AtLeast(p.List.Version, "1.1.0") || p.List.DisableGC {
		return nil
	}
	r.Serving(state.ViaProvider, p.List.Name, "forwarded")
	others, isWhole := othersOn(r, p.List.Name)
	if !isWhole {
		r.Log.Reason = "not forwarded: a record is unusable, so the provider's live pods are not all known"
		return nil
	}
	for _, key := range others {
		if !slices.Contains(valid, key) {
			valid = append(valid, key)
		}
	}
	list, err := json.Marshal(valid)
	if err != nil {
		return err
	}
	extra := conflist.Object{validKeys[0]: list, validKeys[1]: list}
	return r.ProviderFailed(p.List, r.Runner(nil).All(p.Chain(), r.Call, extra, deadline))
}

// othersOn returns the live attachments on a provider, through any of
// Backstop's networks or without Backstop.
func othersOn(r *request.Request, network string) (keys []state.Key, isWhole bool) {
	listing, err := r.Store.Records()
	for _, rec := range listing.Records {
		if rec.Provider == network && r.Store.IsLive(rec) {
			keys = append(keys, rec.Key)
		}
	}
	for _, entry := range rtcache.Read(rtcache.Dir).Entries {
		// A network of Backstop's with a stateDir of its own may use this provider too.
		isElsewhere := entry.NetworkName != r.Config.Network && provider.CallsBackstop(r.Config, entry.List) &&
			!r.Store.Has(state.Key{ContainerID: entry.ContainerID, IfName: entry.IfName})
		if isElsewhere || entry.NetworkName == network && !provider.CallsBackstop(r.Config, entry.List) {
			keys = append(keys, state.Key{ContainerID: entry.ContainerID, IfName: entry.IfName})
		}
	}
	return keys, err == nil && len(listing.Unusable) == 0
}
