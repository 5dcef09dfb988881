package bridge

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/sys/firewall"
)

// hook is where in a packet's path a rule stands, by its iptables names.
type hook struct {
	table, chain string
}

var (
	forward     = hook{"filter", "FORWARD"}
	postrouting = hook{"nat", "POSTROUTING"}
)

// rule describes one rule for both back ends. A zero field matches anything.
type rule struct {
	hook hook
	// tag is the rule's comment, by which it is found again.
	tag                 string
	in, out             match
	source, destination netip.Prefix
	connection          connection
	verdict             string
}

// match is a condition on a packet's interface.
type match struct {
	name string
	not  bool
}

// connection is a condition on a packet's conntrack state.
type connection int

const (
	anyConnection connection = iota
	established
	translated
)

func tagPrefix(bridge string) string { return "backstop/" + bridge + "/" }

// rulesFor returns the rules of one subnet in order, and those that must not be there.
func rulesFor(bridge string, subnet netip.Prefix, masquerade bool) (wanted, unwanted []rule) {
	tag := func(role string) string { return tagPrefix(bridge) + role + "/" + subnet.String() }
	is, isNot := match{name: bridge}, match{name: bridge, not: true}
	wanted = []rule{
		{hook: forward, tag: tag("out"), in: is, source: subnet, verdict: "ACCEPT"},
		// Neighbour discovery between pods comes from link-local addresses.
		{hook: forward, tag: tag("local"), in: is, out: is, verdict: "ACCEPT"},
		{hook: forward, tag: tag("replies"), out: is, connection: established, verdict: "ACCEPT"},
		{hook: forward, tag: tag("dnat"), out: is, connection: translated, verdict: "ACCEPT"},
		{hook: forward, tag: tag("closed"), in: isNot, out: is, verdict: "DROP"},
		// A pod that reaches the bridge through a Service must get its reply through the node.
		{hook: postrouting, tag: tag("hairpin"), source: subnet, destination: subnet, connection: translated, verdict: "MASQUERADE"},
	}
	outbound := rule{hook: postrouting, tag: tag("masquerade"), source: subnet, out: isNot, verdict: "MASQUERADE"}
	if !masquerade {
		return wanted, []rule{outbound}
	}
	return append(wanted, outbound), nil
}

func familyOf(subnet netip.Prefix) firewall.Family {
	if subnet.Addr().Is4() {
		return firewall.IPv4
	}
	return firewall.IPv6
}

// hasRules reports whether the rules of a subnet are as they should be. It starts no process.
func (b Bridge) hasRules(subnet netip.Prefix) bool {
	// What cannot be read is installed again, which does no harm.
	var tags []byte
	if family := familyOf(subnet); b.hasIPTables(subnet) {
		tags, _ = peekHooks(family)
	} else {
		tags = nftTags(family, b.Settings.Bridge)
	}
	isThere := func(r rule) bool { return bytes.Contains(tags, []byte(r.tag+"\x00")) }
	wanted, unwanted := rulesFor(b.Settings.Bridge, subnet, b.Settings.IPMasq)
	return !slices.ContainsFunc(wanted, func(r rule) bool { return !isThere(r) }) && !slices.ContainsFunc(unwanted, isThere)
}

func (b Bridge) hasIPTables(subnet netip.Prefix) bool {
	return firewall.FindIPTables(familyOf(subnet), b.Path) != ""
}

// ensureRules puts back the rules of a subnet if any is absent.
func (b Bridge) ensureRules(subnet netip.Prefix, deadline time.Time) (err error) {
	switch wanted, _ := rulesFor(b.Settings.Bridge, subnet, b.Settings.IPMasq); {
	case b.hasRules(subnet):
	case b.hasIPTables(subnet):
		err = b.installIPTables(subnet, wanted, deadline)
	default:
		err = b.installNFT(subnet, wanted)
	}
	if err != nil {
		return fmt.Errorf("add the firewall rules of %s: %w", subnet, err)
	}
	return nil
}

// checkFirewall fails if rules are needed, and the program that adds them does not run.
func (b Bridge) checkFirewall(subnet netip.Prefix, deadline time.Time) error {
	if !b.hasIPTables(subnet) || b.hasRules(subnet) {
		return nil
	}
	return firewall.WithIPTables(familyOf(subnet), b.Path, deadline, func(firewall.IPTables) error { return nil })
}

func (b Bridge) isTagOf(subnet netip.Prefix, comment string) bool {
	return strings.HasPrefix(comment, tagPrefix(b.Settings.Bridge)) && strings.HasSuffix(comment, "/"+subnet.String())
}

func peekHooks(family firewall.Family) ([]byte, error) {
	filter, filterErr := firewall.Peek(family, forward.table, forward.chain)
	nat, natErr := firewall.Peek(family, postrouting.table, postrouting.chain)
	return append(filter, nat...), errors.Join(filterErr, natErr)
}

// removeRules removes every rule of a bridge, from both back ends.
func removeRules(bridge, searchPath string, deadline time.Time) error {
	var errs []error
	for _, family := range []firewall.Family{firewall.IPv4, firewall.IPv6} {
		raw, err := peekHooks(family)
		if errs = append(errs, err, removeNFT(family, bridge)); bytes.Contains(raw, []byte(tagPrefix(bridge))) {
			errs = append(errs, removeIPTables(family, bridge, searchPath, deadline))
		}
	}
	return errors.Join(errs...)
}
