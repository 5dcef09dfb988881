package teardown

import (
	"errors"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/cni-backstop/backstop/pkg/internal/noun/retain"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/hostns"
	"github.com/cni-backstop/backstop/pkg/internal/sys/podns"
	"github.com/cni-backstop/backstop/pkg/internal/verb/request"
)

// Abandon turns an attachment that has ended without a DEL into a debt. One on
// the bridge needs no provider, and is taken off it at once. The caller holds
// the attachment's lock.
func Abandon(r *request.Request, rec *state.Record, reason string, deadline time.Time) {
	isOfThisBoot := r.Store.IsLive(rec)
	j := newJob(r, rec, replayCall(r, rec))
	j.endLeftovers()
	if rec.Via == state.ViaFallback {
		j.cleanUp(deadline)
	}
	r.Warn(r.Store.Bury(rec.Key, state.Tombstone{State: state.Owed, KeepLink: rec.ForeignLink || !isOfThisBoot}))
	switch {
	case rec.Via == state.ViaFallback && j.isFinished():
		r.Warn(Discard(r.Store, rec))
	case isOfThisBoot:
		j.needsSweep, j.reasons = true, []string{reason}
		j.owe(state.Owed, 0)
	default: // A whole node's pods come here at once, and must not each wait for the disk.
		r.Warn(r.Store.MoveToDebts(rec))
	}
}

// abandonWhere abandons each record that has a reason and that no call is at work on.
func abandonWhere(r *request.Request, reasonFor func(*state.Record) string, deadline time.Time) {
	listing, err := r.Store.Records()
	r.Warn(err)
	for _, rec := range listing.Records {
		if reasonFor(rec) == "" {
			continue
		}
		lock, err := r.Store.LockAttachment(rec.Key, flock.Now)
		if err != nil {
			continue
		}
		if rec = rec.Reload(); rec != nil {
			if reason := reasonFor(rec); reason != "" {
				Abandon(r, rec, reason, deadline)
			}
		}
		lock.Unlock()
	}
}

// NoticeBoot does, on the plugin's first call in a boot, what a reboot calls
// for, and notes the namespaces that replays must run in.
func NoticeBoot(r *request.Request, deadline time.Time) {
	rollOver(r, deadline)
	// A node that is itself a container, as in minikube, restarts under the same boot ID.
	if here := hostns.Current(); !here.IsSameNode(r.Memory.Runtime) {
		r.Remember(func(m *state.Memory) { m.Runtime = here })
	}
}

func rollOver(r *request.Request, deadline time.Time) {
	const patience = 5 * time.Second
	if r.Memory.Boot == r.Store.Clock.Boot {
		return
	}
	lock, err := r.Store.Lock("boot", within(patience, deadline))
	if err != nil { // Each call also deals with its own record, and a later one with the rest.
		return
	}
	defer lock.Unlock()
	if r.Memory = r.Store.Memory(); r.Memory.Boot == r.Store.Clock.Boot {
		return
	}
	served := map[string]string{}
	abandonWhere(r, func(rec *state.Record) string {
		if rec.Via == state.ViaProvider && rec.State == state.Attached && served[rec.Network] != r.Store.Clock.Boot {
			served[rec.Network] = rec.Created.Boot
		}
		if r.Store.IsLive(rec) {
			return ""
		}
		return state.RebootReason
	}, deadline)
	freeOrphanLeases(r, deadline)
	debts, err := r.Store.Debts()
	r.Warn(err)
	r.Remember(func(m *state.Memory) {
		m.Boot, m.Runtime = r.Store.Clock.Boot, hostns.Identity{}
		for _, debt := range debts.Records {
			scheduleIn(m, r.Store.Clock, debt.Provider, debt.Debt.Due)
		}
		for network, boot := range served { // The records restore a memory that was damaged.
			if history := m.Networks[network]; !history.Served {
				history.Served, history.ServedBoot = true, boot
				m.Networks[network] = history
			}
		}
	})
}

func freeOrphanLeases(r *request.Request, deadline time.Time) {
	b := r.Bridge()
	r.Warn(b.FreeOrphans(deadline))
	for name, known := range r.Memory.Bridges {
		if known.Network != r.Config.Network {
			b.Network, b.Settings.Bridge = known.Network, name
			r.Warn(b.FreeOrphans(deadline))
		}
	}
}

// Tidy does the housekeeping that no call of the plugin waits for. It returns
// the debts that it gave up.
func Tidy(r *request.Request, deadline time.Time) []Replay {
	rollOver(r, deadline)
	abandonWhere(r, func(rec *state.Record) string { return whyDead(r, rec) }, deadline)
	freeOrphanLeases(r, deadline)
	givenUp := enforceBounds(r)
	releaseStaleHolds(r)
	r.Store.PruneTombstones()
	return givenUp
}

// whyDead says why no DEL can be counted on for rec, or returns "".
func whyDead(r *request.Request, rec *state.Record) string {
	switch {
	case !r.Store.IsLive(rec):
		return state.RebootReason
	case rec.State == state.Owed, rec.State == state.Deleting &&
		(rec.DelBegan == nil || r.Store.Clock.Since(*rec.DelBegan) >= r.Config.Teardown.Patience):
		return "its teardown was interrupted"
	case rec.HadNetNS && !podns.Exists(rec.NetNS) && (rec.State == state.Intent || hasLostItsLink(rec)):
		return "its namespace went without a DEL"
	}
	return ""
}

// hasLostItsLink proves that a namespace has ended, not just lost its path: the
// host's end of a veth pair goes with it.
func hasLostItsLink(rec *state.Record) bool {
	return slices.ContainsFunc(ownLinks(rec.ParsedResult()), func(name string) bool {
		_, err := netlink.LinkByName(name)
		return errors.As(err, &netlink.LinkNotFoundError{})
	}) && !slices.ContainsFunc(rec.ParsedResult().HostInterfaces(), func(name string) bool {
		link, err := netlink.LinkByName(name)
		return err == nil && link.Type() == "veth"
	})
}

// releaseStaleHolds lists holds, then records, then debts, which is the order
// in which a concurrent call could move one, so none that is in use is missed.
func releaseStaleHolds(r *request.Request) {
	shelf := retain.In(r.Store)
	holds := shelf.Holds()
	records, recordsErr := r.Store.Records()
	debts, debtsErr := r.Store.Debts()
	if err := errors.Join(recordsErr, debtsErr); err != nil || len(records.Unusable)+len(debts.Unusable) > 0 {
		r.Warn(err)
		return
	}
	inUse := map[string]bool{}
	for _, rec := range slices.Concat(records.Records, debts.Records) {
		inUse[rec.Holder()] = true
	}
	for _, hold := range holds {
		if !inUse[hold.Holder] {
			r.Warn(shelf.Release(hold.ID, hold.Holder))
		}
	}
	r.Warn(shelf.CollectUnheld())
}
