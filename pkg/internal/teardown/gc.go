package teardown

import (
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/flock"
	"github.com/cni-backstop/backstop/pkg/internal/procs"
	"github.com/cni-backstop/backstop/pkg/internal/provider"
	"github.com/cni-backstop/backstop/pkg/internal/request"
	"github.com/cni-backstop/backstop/pkg/internal/rtcache"
	"github.com/cni-backstop/backstop/pkg/internal/store"
)

// validKeys carry GC's list. The second is the name in one edition of the spec.
var validKeys = []string{"cni.dev/valid-attachments", "cni.dev/attachments"}

// Collect is GC, of the entry that the runtime sent.
func Collect(r *request.Request, entry conflist.Object, deadline time.Time) error {
	var valid []store.Key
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
	ReplayAll(r, func(*store.Record) bool { return true }, within(time.Until(deadline)/2, deadline))
	r.RetireBridge()
	if valid == nil {
		return nil
	}
	return forward(r, valid, deadline)
}

func abandonUnlisted(r *request.Request, valid []store.Key, deadline time.Time) {
	isValid := map[store.Key]bool{}
	for _, key := range valid {
		isValid[key] = true
	}
	abandonWhere(r, func(rec *store.Record) string {
		if rec.Network != r.Config.Network || isValid[rec.Key] {
			return ""
		}
		return "GC found that the runtime no longer has it"
	}, deadline)
}

func forward(r *request.Request, valid []store.Key, deadline time.Time) error {
	p := provider.Discover(r.Config, r.Call.Dirs())
	if p.State != provider.Complete || !conflist.AtLeast(p.List.Version, "1.1.0") || p.List.DisableGC {
		return nil
	}
	r.Serving(store.ViaProvider, p.List.Name, "forwarded")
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
func othersOn(r *request.Request, network string) (keys []store.Key, isWhole bool) {
	listing, err := r.Store.Records()
	for _, rec := range listing.Records {
		if rec.Provider == network && r.Store.IsLive(rec) {
			keys = append(keys, rec.Key)
		}
	}
	for _, entry := range rtcache.Read(rtcache.Dir).Entries {
		// A network of Backstop's with a stateDir of its own may use this provider too.
		isElsewhere := entry.NetworkName != r.Config.Network && provider.CallsBackstop(r.Config, entry.List) &&
			!r.Store.Has(store.Key{ContainerID: entry.ContainerID, IfName: entry.IfName})
		if isElsewhere || entry.NetworkName == network && !provider.CallsBackstop(r.Config, entry.List) {
			keys = append(keys, store.Key{ContainerID: entry.ContainerID, IfName: entry.IfName})
		}
	}
	return keys, err == nil && len(listing.Unusable) == 0
}
