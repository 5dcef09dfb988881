package bridge

import (
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
)

// route is a destination that the node already reaches by another link.
type route struct {
	to netip.Prefix
	// connected says that it needs no gateway.
	connected bool
}

// surroundings is what the choice of a subnet depends on.
type surroundings struct {
	// address is the node's own. It is IPv6 only on an IPv6-only node.
	address netip.Addr
	routes  []route
}

func (s surroundings) isClear(subnet netip.Prefix) bool {
	// Routes as wide as these stand in for a default route, as a VPN's two halves do.
	const widest = 8
	return !slices.ContainsFunc(s.routes, func(r route) bool { return r.to.Bits() >= widest && r.to.Overlaps(subnet) })
}

// chooseSubnets returns the configured subnets, else the remembered ones while
// they are still clear, else a new one.
func chooseSubnets(configured, remembered []netip.Prefix, s surroundings) ([]netip.Prefix, error) {
	for _, subnet := range configured {
		for _, r := range s.routes {
			// An operator may carve a subnet out of a wider route, but not out of a link.
			if r.to.Overlaps(subnet) && (r.to.Bits() >= subnet.Bits() || r.connected && r.to.Bits() > 1) {
				return nil, cnierr.New(cnierr.Config, `"fallback.subnets": %s overlaps %s, which this node already uses: give another`, subnet, r.to)
			}
		}
	}
	if len(configured) > 0 {
		return configured, nil
	}
	if len(remembered) > 0 && !slices.ContainsFunc(remembered, func(p netip.Prefix) bool { return !s.isClear(p) }) {
		return remembered, nil
	}
	for attempt := range candidates {
		if subnet := candidate(s.address, attempt); s.isClear(subnet) {
			return []netip.Prefix{subnet}, nil
		}
	}
	return nil, cnierr.New(cnierr.TryAgain, `this node's routes cover every default subnet of the bridge: set "fallback.subnets"`)
}

// candidates is the number of /24s in 198.18.0.0/15.
const candidates = 512

// candidate returns a node's choice of subnet at each attempt. First choices
// differ for all the nodes of a /23.
func candidate(node netip.Addr, attempt int) netip.Prefix {
	if node.Is6() {
		sum := sha256.Sum256(binary.BigEndian.AppendUint16(node.AsSlice(), uint16(attempt)))
		ula := [16]byte{0xfd}
		copy(ula[1:8], sum[:])
		return netip.PrefixFrom(netip.AddrFrom16(ula), 64)
	}
	// The stride is odd, so it visits every candidate, and long, so that a second
	// choice is not the next node's first.
	const stride = 257
	index := attempt * stride
	if node.Is4() {
		index += int(binary.BigEndian.Uint16(node.AsSlice()[2:]))
	}
	index %= candidates
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, byte(18 + index>>8), byte(index), 0}), 24)
}

// PodCIDRs returns the node's pod CIDRs, as far as the conf of the missing
// provider, which may be nil, or the runtime tells them.
func PodCIDRs(list *conflist.List, runtimeConfig conflist.Object) (cidrs []netip.Prefix) {
	told := conflist.List{Plugins: []conflist.Plugin{{Keys: conflist.Object{"ipRanges": runtimeConfig["ipRanges"]}}}}
	if list != nil {
		told.Plugins = append(told.Plugins, list.Plugins...)
	}
	for _, text := range told.Strings("subnet") {
		if cidr, err := netip.ParsePrefix(text); err == nil {
			cidrs = append(cidrs, cidr.Masked())
		}
	}
	return cidrs
}
