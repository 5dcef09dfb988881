package sweep

import (
	"bytes"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/cni/hostlocal"
	"github.com/cni-backstop/backstop/pkg/internal/sys/firewall"
)

var (
	ipFamilies = []firewall.Family{firewall.IPv4, firewall.IPv6}
	// entryChains jump to a container's own chains, which are named with chainPrefixes.
	entryChains   = []string{"POSTROUTING", "CNI-HOSTPORT-DNAT"}
	chainPrefixes = []string{"CNI-", "CNI-DN-", "CNI-SN-"}
)

// iptablesRules removes the masquerade and host-port chains, and the jumps to them.
func (t Target) iptablesRules(networks []string) error {
	const chainNameLength = 28
	var chains []string
	for _, network := range networks {
		for _, prefix := range chainPrefixes {
			chains = append(chains, hashedName(prefix, network+t.ContainerID, chainNameLength))
		}
	}
	var errs []error
	for _, family := range ipFamilies {
		raw := firewall.Peek(family, "nat", slices.Concat(entryChains, chains)...)
		present := slices.DeleteFunc(slices.Clone(chains), func(chain string) bool { return !bytes.Contains(raw, []byte(chain)) })
		if len(present) > 0 || bytes.Contains(raw, []byte(t.commentSuffix())) {
			errs = append(errs, t.removeChains(family, present))
		}
	}
	return errors.Join(errs...)
}

func (t Target) commentSuffix() string { return ` id: "` + t.ContainerID + `"` }

// removeChains also follows comments, which name the container even when the
// network's name is lost.
func (t Target) removeChains(family firewall.Family, chains []string) error {
	ipt, err := firewall.OpenIPTables(family, t.Path)
	if err != nil {
		return err
	}
	var errs []error
	for _, entry := range entryChains {
		jumps, err := ipt.DeleteWhere("nat", entry, func(r firewall.Rule) bool {
			isNamed := strings.HasSuffix(r.Value("--comment"), t.commentSuffix()) && strings.HasPrefix(r.Value("-j"), "CNI-")
			return slices.Contains(chains, r.Value("-j")) || isNamed && !t.HasSibling
		})
		errs = append(errs, err)
		for _, jump := range jumps {
			chains = append(chains, jump.Value("-j"))
		}
	}
	slices.Sort(chains)
	for _, chain := range slices.Compact(chains) {
		errs = append(errs, ipt.ClearAndDeleteChain("nat", chain))
	}
	return errors.Join(errs...)
}

// addressRules removes the firewall plugin's rules for the addresses held.
func (t Target) addressRules(held map[hostlocal.Dir][]hostlocal.Lease) error {
	const chain = "CNI-FORWARD"
	hosts := map[firewall.Family][]string{}
	for _, leases := range held {
		for _, l := range leases {
			family := firewall.IPv6
			if l.Addr.Is4() {
				family = firewall.IPv4
			}
			hosts[family] = append(hosts[family], netip.PrefixFrom(l.Addr, l.Addr.BitLen()).String())
		}
	}
	var errs []error
	for family, addrs := range hosts {
		if !bytes.Contains(firewall.Peek(family, "filter", chain), []byte(chain)) {
			continue
		}
		ipt, err := firewall.OpenIPTables(family, t.Path)
		if err == nil {
			_, err = ipt.DeleteWhere("filter", chain, func(r firewall.Rule) bool {
				return r.Value("-j") == "ACCEPT" && (slices.Contains(addrs, r.Value("-s")) || slices.Contains(addrs, r.Value("-d")))
			})
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
