package teardown

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/hostlocal"
	"github.com/cni-backstop/backstop/pkg/internal/cni/rtcache"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/podns"
	"github.com/cni-backstop/backstop/pkg/internal/verb/request"
)

// living is the attachments that a replay must not harm.
type living []*state.Record

func liveOnes(r *request.Request, except *state.Record) living {
	listing, err := r.Store.Records()
	r.Warn(err)
	live := slices.DeleteFunc(listing.Records, func(rec *state.Record) bool {
		return !r.Store.IsLive(rec) || except != nil && rec.Serial == except.Serial
	})
	for _, entry := range provider.Direct(r.Config, rtcache.Read(rtcache.Dir)) {
		if entry.MayBeLive() {
			live = append(live, RecordOf(r, entry))
		}
	}
	return live
}

// isKeyInUse reports whether key has been attached again, with Backstop or
// without. Then nothing that is filed under its container ID is a debt's.
func isKeyInUse(r *request.Request, key state.Key) bool {
	direct := provider.Direct(r.Config, rtcache.Find(rtcache.Dir, key.ContainerID, key.IfName))
	return r.Store.Has(key) || slices.ContainsFunc(direct, func(e *rtcache.Entry) bool { return podns.HasLink(e.NetNS, e.IfName) })
}

// obstacleTo says why a debt must wait, or returns "". Some providers file
// their state under the pod's name, and portmap under the container's ID.
func (l living) obstacleTo(debt *state.Record) string {
	for _, rec := range l {
		switch {
		case rec.Provider != debt.Provider:
		case rec.NetNS == "": // A stale cache entry must not block a debt for good.
		case rec.ContainerID == debt.ContainerID:
			return "its container has another interface on this provider"
		case debt.Pod() != "" && rec.Pod() == debt.Pod() && debt.Via == state.ViaProvider:
			return "a pod of the same name lives on this provider"
		}
	}
	return ""
}

// safeResult returns the debt's result, unless an address or a host interface
// in it is another pod's by now.
func (l living) safeResult(debt *state.Record) *chain.Result {
	result := debt.ParsedResult()
	addrs, links := result.Addresses(), ownLinks(result)
	if slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return isLeasedToAnother(debt, addr) }) {
		return nil
	}
	for _, rec := range l {
		if other := rec.ParsedResult(); overlaps(addrs, other.Addresses()) || overlaps(links, other.HostInterfaces()) {
			return nil
		}
	}
	return result
}

// isLeasedToAnother also catches a pod whose ADD has no result yet, or whose record is damaged.
func isLeasedToAnother(debt *state.Record, addr netip.Addr) bool {
	list, _ := debt.List()
	return slices.ContainsFunc(hostlocal.DirsOf(list), func(dir hostlocal.Dir) bool {
		l, ok := dir.Get(addr)
		return ok && l.ContainerID != debt.ContainerID
	})
}

// ownLinks returns the host interfaces of result, less the bridges that pods share.
func ownLinks(result *chain.Result) []string {
	return slices.DeleteFunc(result.HostInterfaces(), func(name string) bool {
		link, err := netlink.LinkByName(name)
		return err == nil && link.Type() == "bridge"
	})
}

func overlaps[T comparable](a, b []T) bool {
	return slices.ContainsFunc(a, func(item T) bool { return slices.Contains(b, item) })
}
