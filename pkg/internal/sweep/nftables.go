package sweep

import (
	"errors"
	"slices"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/netfilter"
)

// nftablesRules removes what the plugins' nftables back ends made.
func (t Target) nftablesRules() error {
	// The comment starts with a hash of the network, a dash, and this.
	const hashLength = 16
	attachment := "-" + hashedName("", t.IfName+":"+t.ContainerID, hashLength)
	errs := []error{
		removeCommented(netfilter.Inet, "cni_plugins_masquerade", func(comment string) bool {
			return len(comment) > hashLength && strings.HasPrefix(comment[hashLength:], attachment)
		}),
		t.spoofCheck(),
	}
	for _, family := range ipFamilies {
		errs = append(errs, removeCommented(family, "cni_hostport", func(comment string) bool {
			return comment == t.ContainerID && !t.HasSibling
		}))
	}
	return errors.Join(errs...)
}

// spoofCheck removes the bridge plugin's MAC filter.
func (t Target) spoofCheck() error {
	const table = "nat"
	id := t.ContainerID + "-" + t.IfName
	chains := slices.DeleteFunc([]string{"cni-br-iface-" + id, "cni-br-iface-" + id + "-mac"}, func(chain string) bool {
		return !netfilter.HasChain(netfilter.Bridge, table, chain)
	})
	return removeCommented(netfilter.Bridge, table, func(comment string) bool { return comment == "macspoofchk-"+id }, chains...)
}

func removeCommented(family netfilter.Family, table string, isOurs func(comment string) bool, chains ...string) error {
	rules, err := netfilter.NFTRules(family, table, "")
	if err != nil {
		return err
	}
	rules = slices.DeleteFunc(rules, func(r netfilter.NFTRule) bool { return !isOurs(r.Comment) })
	return netfilter.DeleteNFT(family, table, rules, chains...)
}
