package sweep

import (
	"errors"
	"slices"
	"strings"

	"github.com/containernetworking/plugins/pkg/utils"
	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/pkg/internal/sys/firewall"
)

// nftablesRules removes what the plugins' nftables back ends made.
func (t Target) nftablesRules() error {
	// The comment starts with a hash of the network, a dash, and this.
	const hashLength = 16
	attachment := utils.MustFormatHashWithPrefix(1+hashLength, "-", t.IfName+":"+t.ContainerID)
	errs := []error{
		removeCommented(firewall.Inet, "cni_plugins_masquerade", func(comment string) bool {
			return len(comment) > hashLength && strings.HasPrefix(comment[hashLength:], attachment)
		}),
		t.spoofCheck(),
	}
	for _, family := range ipFamilies {
		errs = append(errs, removeCommented(family, "cni_hostport", func(comment string) bool {
			return comment == t.ContainerID && !t.HasSibling()
		}))
	}
	return errors.Join(errs...)
}

// spoofCheck removes the bridge plugin's MAC filter.
func (t Target) spoofCheck() error {
	const table = "nat"
	id := t.ContainerID + "-" + t.IfName
	var chains []string
	for _, chain := range []string{"cni-br-iface-" + id, "cni-br-iface-" + id + "-mac"} {
		exists, err := firewall.HasChain(firewall.Bridge, table, chain[:min(len(chain), unix.NFT_CHAIN_MAXNAMELEN-1)])
		if err != nil {
			return err
		}
		if exists {
			chains = append(chains, chain)
		}
	}
	return removeCommented(firewall.Bridge, table, func(comment string) bool { return comment == "macspoofchk-"+id }, chains...)
}

func removeCommented(family firewall.Family, table string, isOurs func(comment string) bool, chains ...string) error {
	rules, err := firewall.NFTRules(family, table, "")
	if err != nil {
		return err
	}
	rules = slices.DeleteFunc(rules, func(r firewall.NFTRule) bool { return !isOurs(r.Comment) })
	return firewall.DeleteNFT(family, table, rules, chains...)
}
