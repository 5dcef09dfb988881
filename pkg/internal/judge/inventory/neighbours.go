package inventory

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/cni-backstop/backstop/pkg/internal/cni/hostlocal"
	"github.com/cni-backstop/backstop/pkg/internal/judge/policy"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
)

// index has the attachments that may be live, so that a debt finds its
// neighbours without looking at every pod.
type index struct {
	// byContainer and byPod have under "" those whose file could not tell.
	byContainer, byPod map[string][]*Attachment
	byAddress          map[netip.Addr][]*Attachment
	links              map[string]bool
}

func (inv *Inventory) living() *index {
	if all, _ := inv.All(); inv.index == nil {
		x := &index{map[string][]*Attachment{}, map[string][]*Attachment{}, map[netip.Addr][]*Attachment{}, map[string]bool{}}
		for _, a := range all {
			if a.MayLive() != policy.No {
				x.add(a)
			}
		}
		inv.index = x
	}
	return inv.index
}

func (x *index) add(a *Attachment) {
	x.byContainer[a.ContainerID] = append(x.byContainer[a.ContainerID], a)
	if a.Pod() != "" || a.State == "" {
		x.byPod[a.Pod()] = append(x.byPod[a.Pod()], a)
	}
	for _, addr := range a.ParsedResult().Addresses() {
		x.byAddress[addr] = append(x.byAddress[addr], a)
	}
	for _, name := range a.ParsedResult().HostInterfaces() {
		x.links[name] = true
	}
}

// Neighbours finds what a debt's DEL could be taken for. starting, if set, is
// an intent that the provider has not seen yet, so it is not in the way.
func (inv *Inventory) Neighbours(debt, starting *state.Record) (n policy.Neighbours) {
	x := inv.living()
	if inv.err != nil {
		return policy.Neighbours{SameKey: policy.Unknown, Doubt: inv.err.Error()}
	}
	note := func(into *policy.Answer, a *Attachment, isSure bool) {
		answer := a.MayLive()
		if !isSure {
			answer = policy.Unknown
		}
		if *into = max(*into, answer); answer == policy.Unknown {
			n.Doubt = a.Why
		}
	}
	// Backstop's own entry in the cache outlives a DEL that failed.
	isTheDebt := func(a *Attachment) bool {
		return a.Key == debt.Outer() && !a.IsRecorded && !a.IsOlder() && a.RecordErr == nil
	}
	mayShareProvider := func(a *Attachment) bool {
		return (a.Provider == "" || a.Provider == debt.Provider) && !isTheDebt(a) && (starting == nil || a.Serial != starting.Serial)
	}
	for _, a := range x.byContainer[debt.ContainerID] {
		if a.Key == debt.Key && !isTheDebt(a) {
			note(&n.SameKey, a, true)
		} else if mayShareProvider(a) {
			note(&n.SameContainer, a, true)
		}
	}
	for _, a := range slices.Concat(x.byPod[debt.Pod()], x.byPod[""]) {
		if debt.Pod() != "" && mayShareProvider(a) {
			note(&n.SameName, a, a.Pod() != "")
		}
	}
	return n
}

// HasInterface is false only if no attachment of a debt's container is live, on any network.
func (inv *Inventory) HasInterface(debt *state.Record) bool {
	return len(inv.living().byContainer[debt.ContainerID]) > 0 || inv.err != nil || inv.MayBeRetried(debt)
}

// MayBeReused is false only if no address or host interface in a debt's result is another pod's by now.
func (inv *Inventory) MayBeReused(debt *state.Record) bool {
	x, result := inv.living(), debt.ParsedResult()
	isAnothers := func(addr netip.Addr) bool {
		return slices.ContainsFunc(x.byAddress[addr], func(a *Attachment) bool { return a.Outer() != debt.Outer() })
	}
	isAnothersLink := func(name string) bool {
		if !x.links[name] {
			return false
		}
		link, err := netlink.LinkByName(name)
		return err != nil || link.Type() != "bridge" // Pods share a bridge.
	}
	if len(x.byPod[""]) > 0 || slices.ContainsFunc(result.Addresses(), isAnothers) || slices.ContainsFunc(result.HostInterfaces(), isAnothersLink) {
		return true
	}
	// The leases also know of a pod whose ADD has no result yet.
	list, _ := debt.List()
	dirs, err := hostlocal.DirsOf(list)
	return err != nil || slices.ContainsFunc(dirs, func(dir hostlocal.Dir) bool {
		leases, err := dir.Get(result.Addresses()...)
		return err != nil || slices.ContainsFunc(leases, func(l hostlocal.Lease) bool { return l.ContainerID != debt.ContainerID })
	})
}
