package inventory

import (
	"cmp"
	"encoding/json"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/judge/policy"
	"github.com/cni-backstop/backstop/pkg/internal/noun/bridge"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/podns"
	"github.com/cni-backstop/backstop/pkg/internal/sys/procs"
)

// Found is what the node has of the attachment that a call names.
type Found struct {
	policy.Traces
	// Own is its record, if that is sound. Err says why one that is there is not.
	Own *state.Record
	Err error
	// Older is its entry in the runtime's cache, as a provider's pod.
	Older          *Attachment
	DamagedEntries []string
	OnBridge       bool
}

// Trace looks for an attachment, and stops as soon as it is clear what a DEL would work from.
func (inv *Inventory) Trace(call chain.Call) (f Found) {
	key := state.KeyOf(call)
	isClear := func() bool { return policy.SourceOf(f.Traces) != policy.FromGuess }
	if f.Own, f.Record, f.Err = inv.Load(key); isClear() {
		return f
	}
	if f.Tombstone = inv.store.Tombstone(key).State; isClear() {
		return f
	}
	debts, debtsErr := inv.store.DebtsOf(key, chain.Pod(call.Args))
	if f.HasDebts = len(debts) > 0; isClear() {
		return f
	}
	onBridge, err := bridge.For(inv.store, inv.settings, "").Holds(key)
	f.Older, f.DamagedEntries = inv.Older(key)
	f.OnBridge, f.IsOlder = onBridge, f.Older != nil && !onBridge && (err == nil || f.Older.Life == Live)
	if f.Record == policy.Unreadable || debtsErr != nil {
		hasLink, _ := podns.HasLink(call.NetNS, call.IfName)
		f.Err, f.MayBeRepeat = cmp.Or(f.Err, debtsErr), !hasLink && !onBridge && inv.isCached(inv.settings.Network, key) != policy.Yes
	}
	return f
}

// Guess returns the likeliest record of an attachment that has none, and why.
// prev is the runtime's prevResult.
func (inv *Inventory) Guess(call chain.Call, prev json.RawMessage, onBridge bool) (rec *state.Record, reason string) {
	c := inv.settings
	rec = inv.store.NewRecord(c.Network, call)
	rec.Via, rec.Provider, rec.HadNetNS, reason = state.ViaProvider, c.Network, true, "no record and no provider"
	var list *conflist.List
	if onBridge {
		rec.Via, rec.Provider, rec.Bridge = state.ViaFallback, bridge.NetworkName(c.Network), c.Fallback.Bridge
		list, reason = bridge.Extras(c.Network, call.RuntimeConfig), "no record, but it is on the bridge"
	} else if p := provider.Discover(c, call.Dirs()); p.List != nil && p.State != provider.Loop {
		rec.Provider, list, reason = p.List.Name, p.List, "no record, so today's provider is a guess"
	}
	if list != nil {
		rec.Conf = list.JSON()
	}
	if result, err := chain.ParseResult(prev, c.Version); err == nil {
		rec.State, rec.Result = state.Attached, result.JSON
	}
	return rec, reason
}

// Wrapper reports whether the call that holds key's lock is one whose provider
// calls Backstop, and names that provider if it can.
func (inv *Inventory) Wrapper(key state.Key, pod string) (network string, isWrapped bool) {
	records, _ := inv.store.DebtsOf(key, pod) // Without them there are still the ancestors.
	if rec, _ := inv.store.Load(key); rec != nil {
		records = append(records, rec)
	}
	for _, rec := range records {
		if rec.Wraps {
			return rec.Provider, true
		}
	}
	return "", procs.Depth() > 0
}
