package bridge

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/sys/firewall"
)

// installIPTables puts the absent rules at the head of their chains, ahead of a
// distribution's final REJECT. Those that are there stay, since live pods need
// them, so the order is not fixed: the DROP spells out what it spares.
func (b Bridge) installIPTables(subnet netip.Prefix, wanted []rule, deadline time.Time) error {
	return firewall.WithIPTables(familyOf(subnet), b.Path, deadline, func(ipt firewall.IPTables) error {
		for _, r := range slices.Backward(wanted) {
			if err := ipt.InsertUnique(r.hook.table, r.hook.chain, 1, r.iptablesArgs()...); err != nil {
				return err
			}
		}
		_, err := ipt.DeleteWhere(postrouting.table, postrouting.chain, func(found firewall.Rule) bool {
			tag := found.Value("--comment")
			return b.isTagOf(subnet, tag) && !slices.ContainsFunc(wanted, func(r rule) bool { return r.tag == tag })
		})
		return err
	})
}

func removeIPTables(family firewall.Family, bridge, searchPath string, deadline time.Time) error {
	isOurs := func(r firewall.Rule) bool { return strings.HasPrefix(r.Value("--comment"), tagPrefix(bridge)) }
	return firewall.WithIPTables(family, searchPath, deadline, func(ipt firewall.IPTables) error {
		_, filterErr := ipt.DeleteWhere(forward.table, forward.chain, isOurs)
		_, natErr := ipt.DeleteWhere(postrouting.table, postrouting.chain, isOurs)
		return errors.Join(filterErr, natErr)
	})
}

func (r rule) iptablesArgs() []string {
	args := slices.Concat(r.in.iptablesArgs("-i"), r.out.iptablesArgs("-o"))
	if r.source.IsValid() {
		args = append(args, "-s", r.source.String())
	}
	if r.destination.IsValid() {
		args = append(args, "-d", r.destination.String())
	}
	switch {
	case r.connection == established:
		args = append(args, "-m", "conntrack", "--ctstate", "RELATED,ESTABLISHED")
	case r.connection == translated:
		args = append(args, "-m", "conntrack", "--ctstate", "DNAT")
	case r.verdict == "DROP":
		args = append(args, "-m", "conntrack", "!", "--ctstate", "RELATED,ESTABLISHED,DNAT")
	}
	return append(args, "-m", "comment", "--comment", r.tag, "-j", r.verdict)
}

func (m match) iptablesArgs(flag string) []string {
	switch {
	case m.name == "":
		return nil
	case m.not:
		return []string{"!", flag, m.name}
	}
	return []string{flag, m.name}
}
