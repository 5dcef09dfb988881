package inventory

import (
	"fmt"
	"slices"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/judge/policy"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
)

// Strangers is the pods on this network that another provider attached. Their
// addresses are in other books than a new pod's.
type Strangers []*Attachment

// Strangers finds those of rec. isWhole is false if there may be more.
func (inv *Inventory) Strangers(rec *state.Record) (found Strangers, isWhole bool) {
	own, _ := rec.List()
	inv.Refresh()
	all, err := inv.All()
	isWhole = err == nil
	for _, a := range all {
		isWhole = isWhole && (a.State != "" || a.Life == Dead)
		isHere := a.IsRecorded && a.Network == rec.Network || a.IsOlder() && a.IsPod() && a.IfName == rec.IfName
		if !isHere || a.Wraps || a.ContainerID == rec.ContainerID || a.MayLive() == policy.No {
			continue
		}
		if list, _ := a.List(); provider.Identity(list) != provider.Identity(own) {
			found = append(found, a)
		}
	}
	return found, isWhole
}

// Conflict names an address that result gives to ifName and one of them has, or returns nil.
func (s Strangers) Conflict(result *chain.Result, ifName string) error {
	for _, addr := range result.AddressesOf(ifName) {
		for _, a := range s {
			if slices.Contains(a.ParsedResult().Addresses(), addr) {
				return fmt.Errorf("address %s is still that of pod %q, on the earlier network %q", addr, a.Pod(), a.Provider)
			}
		}
	}
	return nil
}
