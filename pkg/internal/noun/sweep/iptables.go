package sweep

import (
	"bytes"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/plugins/pkg/utils"

	"github.com/cni-backstop/backstop/pkg/internal/cni/hostlocal"
	"github.com/cni-backstop/backstop/pkg/internal/sys/firewall"
)

var (
	ipFamilies = []firewall.Family{firewall.IPv4, firewall.IPv6}
	// entryChains jump to a container's own chains, which are named with chainPrefixes.
	entryChains   = []string{"POSTROUTING", "CNI-HOSTPORT-DNAT"}
	chainPrefixes = []string{"", "DN-", "SN-"}
)

// iptablesRules removes the masquerade and host-port chains, and the jumps to them.
func (t Target) iptablesRules(networks []string, deadline time.Time) error {
	var chains []string
	for _, network := range networks {
		for _, prefix := range chainPrefixes {
			chains = append(chains, utils.MustFormatChainNameWithPrefix(network, t.ContainerID, prefix))
		}
	}
	var errs []error
	for _, family := range ipFamilies {
		raw, err := firewall.Peek(family, "nat", slices.Concat(entryChains, chains)...)
		present := slices.DeleteFunc(slices.Clone(chains), func(chain string) bool { return !bytes.Contains(raw, []byte(chain)) })
		if len(present) > 0 || bytes.Contains(raw, []byte(t.commentSuffix())) {
			err = firewall.WithIPTables(family, t.Path, deadline, func(ipt firewall.IPTables) error { return t.removeChains(ipt, present) })
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (t Target) commentSuffix() string { return ` id: "` + t.ContainerID + `"` }

// removeChains also follows comments, which name the container even when the
// network's name is lost.
func (t Target) removeChains(ipt firewall.IPTables, chains []string) error {
	var errs []error
	for _, entry := range entryChains {
		jumps, err := ipt.DeleteWhere("nat", entry, func(r firewall.Rule) bool {
			isNamed := strings.HasSuffix(r.Value("--comment"), t.commentSuffix()) && strings.HasPrefix(r.Value("-j"), "CNI-")
			return slices.Contains(chains, r.Value("-j")) || isNamed && !t.HasSibling()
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
func (t Target) addressRules(held map[hostlocal.Dir][]hostlocal.Lease, deadline time.Time) error {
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
		isOurs := func(r firewall.Rule) bool {
			return r.Value("-j") == "ACCEPT" && (slices.Contains(addrs, r.Value("-s")) || slices.Contains(addrs, r.Value("-d")))
		}
		raw, err := firewall.Peek(family, "filter", chain)
		if bytes.Contains(raw, []byte(chain)) {
			err = firewall.WithIPTables(family, t.Path, deadline, func(ipt firewall.IPTables) error {
				_, err := ipt.DeleteWhere("filter", chain, isOurs)
				return err
			})
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
