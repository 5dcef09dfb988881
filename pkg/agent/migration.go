package agent

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/node"
)

// providerConf returns today's provider's conf, or nil if it cannot be read.
func (s *snapshot) providerConf() *conflist.List {
	if s.config.Delegate != nil {
		return s.config.Delegate
	}
	list, err := conflist.Load(s.status.Provider.File)
	if err != nil {
		return nil
	}
	return list
}

// rangesOf returns the subnets that a conf names.
func rangesOf(list *conflist.List) []netip.Prefix {
	if list == nil {
		return nil
	}
	return parsePrefixes(list.Strings("subnet"))
}

func parsePrefixes(texts []string) (prefixes []netip.Prefix) {
	for _, text := range texts {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			prefixes = append(prefixes, prefix.Masked())
		}
	}
	return prefixes
}

// overlaps warns of each earlier provider whose pods have addresses in the ranges
// of today's. Where the conf names none, the node's pod CIDRs are the likely ones.
func (s *snapshot) overlaps(ranges, podCIDRs []netip.Prefix) (warnings []string) {
	verb := "uses"
	if len(ranges) == 0 {
		verb, ranges = "may use", podCIDRs
	}
	for _, subnet := range ranges {
		isInside := func(text string) bool {
			ip, _ := netip.ParseAddr(text)
			return subnet.Contains(ip)
		}
		var networks []string
		for _, a := range s.status.Attachments {
			if a.Via == node.ViaProvider && isPod(a) && !isOn(a, s.status.Provider) && slices.ContainsFunc(a.IPs, isInside) {
				networks = append(networks, a.Network)
			}
		}
		count := len(networks)
		if slices.Sort(networks); count > 0 {
			warnings = append(warnings, fmt.Sprintf("The ranges overlap: provider %q %s %s, where %d of the pods of %q have addresses. "+
				"No address is given twice on this node, but old and new pods may not reach each other until all have moved, "+
				"and the old bridge keeps its route until --remove-bridge removes it",
				s.status.Provider.Network, verb, subnet, count, strings.Join(slices.Compact(networks), ", ")))
		}
	}
	return warnings
}

var errBridgeInUse = errors.New("it is not idle")

// idleBridge finds a bridge that nothing is on and that no network of today names.
// It returns nil if there is no such link.
func (s *snapshot) idleBridge(name string) (netlink.Link, error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, fmt.Errorf("list the links: %w", err)
	}
	i := slices.IndexFunc(links, func(l netlink.Link) bool { return l.Attrs().Name == name })
	if i < 0 {
		return nil, nil
	}
	bridge, conf := links[i], s.providerConf()
	switch {
	case bridge.Type() != "bridge":
		return nil, fmt.Errorf("it is a %s, and no bridge", bridge.Type())
	case name == s.config.Fallback.Bridge:
		return nil, errors.New("it is Backstop's own, which goes by itself")
	case conf == nil:
		return nil, errors.New("the provider's conf, which may name it, cannot be read")
	case slices.Contains(bridgesOf(conf), name):
		return nil, fmt.Errorf("provider %q uses it", conf.Name)
	}
	for _, link := range links {
		if port := link.Attrs(); port.MasterIndex == bridge.Attrs().Index {
			return nil, fmt.Errorf("%w: %s is on it", errBridgeInUse, port.Name)
		}
	}
	return bridge, nil
}

// bridgesOf allows for the default of the reference bridge, to which flannel delegates.
func bridgesOf(conf *conflist.List) []string {
	names := conf.Strings("bridge")
	if types := conf.Strings("type"); len(names) == 0 && (slices.Contains(types, "bridge") || slices.Contains(types, "flannel")) {
		return []string{"cni0"}
	}
	return names
}
