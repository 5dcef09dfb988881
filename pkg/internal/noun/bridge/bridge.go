// Package bridge is the built-in network that serves pods while the provider
// is missing: a Linux bridge, leases in host-local's format, and a few firewall
// rules for each subnet.
package bridge

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/hostlocal"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

const (
	lockName    = "bridge"
	aliasPrefix = "backstop "
	vethPrefix  = "bsp"
)

// Bridge is the fallback of one of Backstop's networks.
type Bridge struct {
	Store    *state.Store
	Network  string
	Settings settings.Fallback
	// Path is the PATH in which iptables is sought.
	Path string
	// Avoid lists the pod CIDRs that are known, which may have no route yet.
	Avoid []netip.Prefix
}

// NetworkName returns the name of the fallback of one of Backstop's networks.
func NetworkName(network string) string { return network + "-fallback" }

// Leases returns the folder of the bridge's leases.
func (b Bridge) Leases() hostlocal.Dir {
	return hostlocal.Dir(filepath.Join(b.Store.Dir, "leases", NetworkName(b.Network)))
}

// alias marks the link as this network's. Two owners would hand out the same addresses.
func (b Bridge) alias() string {
	return aliasPrefix + digest(b.Store.Dir+"\x00"+b.Network)
}

func digest(s string) string {
	sum := sha256.Sum256([]byte(s))
	return hex.EncodeToString(sum[:6])
}

// layout is a bridge that is ready for pods.
type layout struct {
	link    netlink.Link
	subnets []netip.Prefix
	mtu     int
}

// ensure makes whatever is absent. The caller holds the lock.
func (b Bridge) ensure(h *netlink.Handle) (layout, error) {
	l, addrs, err := b.plan(h)
	if err != nil {
		return l, err
	}
	if err := b.record(l); err != nil {
		return l, cnierr.New(cnierr.IO, "cannot record the bridge in stateDir: %w", err)
	}
	if l.link, err = b.ensureLink(h, l); err != nil {
		return l, fmt.Errorf("set up bridge %s: %w", b.Settings.Bridge, err)
	}
	for _, subnet := range l.subnets {
		// The rules come first: forwarding without them would open the bridge.
		if err := b.ensureRules(subnet); err != nil {
			return l, err
		}
		if err := errors.Join(b.ensureGateway(h, l.link, subnet, addrs), enableForwarding(subnet)); err != nil {
			return l, fmt.Errorf("set up %s on bridge %s: %w", subnet, b.Settings.Bridge, err)
		}
	}
	return l, nil
}

// plan decides the layout, and returns the addresses that the link has now. It changes nothing.
func (b Bridge) plan(h *netlink.Handle) (layout, []netip.Prefix, error) {
	link, addrs, err := b.inspect(h)
	if err != nil {
		return layout{}, nil, err
	}
	l, index := layout{link: link, mtu: b.Settings.MTU}, -1
	if link != nil {
		index = link.Attrs().Index
	}
	if link != nil && link.Attrs().Alias == b.alias() {
		l.mtu = cmp.Or(l.mtu, link.Attrs().MTU)
	}
	remembered := b.Store.Memory().Bridges[b.Settings.Bridge].Subnets
	if len(remembered) == 0 {
		remembered = onePerFamily(addrs)
	}
	l.subnets = b.Settings.Subnets
	if len(l.subnets) == 0 {
		l.subnets = remembered
	}
	lacksGateway := func(s netip.Prefix) bool { return !slices.Contains(addrs, gatewayOf(s)) }
	if l.mtu > 0 && len(l.subnets) > 0 && !slices.ContainsFunc(l.subnets, lacksGateway) {
		return l, addrs, nil
	}

	routes, err := listRoutes(h)
	if err != nil {
		return l, nil, err
	}
	around, err := survey(h, routes, index)
	if err != nil {
		return l, nil, err
	}
	for _, cidr := range b.Avoid {
		around.routes = append(around.routes, route{to: cidr, connected: true})
	}
	l.mtu = cmp.Or(l.mtu, defaultMTU(h, routes))
	l.subnets, err = chooseSubnets(b.Settings.Subnets, remembered, around)
	return l, addrs, err
}

func onePerFamily(addrs []netip.Prefix) []netip.Prefix {
	var subnets []netip.Prefix
	for _, addr := range addrs {
		if !slices.ContainsFunc(subnets, func(s netip.Prefix) bool { return familyOf(s) == familyOf(addr) }) {
			subnets = append(subnets, addr.Masked())
		}
	}
	return subnets
}

func gatewayOf(subnet netip.Prefix) netip.Prefix {
	return netip.PrefixFrom(hostlocal.Gateway(subnet), subnet.Bits())
}

// inspect returns the link and its addresses, if it exists and may be used.
func (b Bridge) inspect(h *netlink.Handle) (netlink.Link, []netip.Prefix, error) {
	link, err := findLink(h, b.Settings.Bridge)
	if link == nil {
		return nil, nil, err
	}
	found, err := listAddresses(h, link)
	if err != nil {
		return nil, nil, err
	}
	addrs := make([]netip.Prefix, len(found))
	for i, a := range found {
		addrs[i] = prefixOf(a.IPNet)
	}
	if link.Attrs().Alias != b.alias() && !b.mayAdopt(h, link, addrs) {
		return nil, nil, cnierr.New(cnierr.TryAgain,
			`link %s belongs to another network or program: give this network a "fallback.bridge" of its own`, b.Settings.Bridge)
	}
	return link, addrs, nil
}

// mayAdopt accepts an unmarked bridge that a killed call or the reference
// plugins, run on fallback.conflist, have made; and an empty one that a
// network of this store has left behind.
func (b Bridge) mayAdopt(h *netlink.Handle, link netlink.Link, addrs []netip.Prefix) bool {
	known, isKnown := b.Store.Memory().Bridges[b.Settings.Bridge]
	if link.Type() != "bridge" || !isKnown {
		return false
	}
	previous := b
	previous.Network = known.Network
	if strings.HasPrefix(link.Attrs().Alias, aliasPrefix) {
		return link.Attrs().Alias == previous.alias() && previous.isIdle(h, link)
	}
	isForeign := func(addr netip.Prefix) bool { return !slices.Contains(known.Subnets, addr.Masked()) }
	return known.Network == b.Network && !slices.ContainsFunc(addrs, isForeign)
}

func (b Bridge) ensureLink(h *netlink.Handle, l layout) (netlink.Link, error) {
	link, name := l.link, b.Settings.Bridge
	if link == nil {
		// Without an address of its own, a bridge takes a port's, and loses it with the pod.
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.HardwareAddr = name, hardwareAddress(hostlocal.Gateway(l.subnets[0]))
		link = &netlink.Bridge{LinkAttrs: attrs}
		if err := h.LinkAdd(link); err != nil {
			return nil, err
		}
	}
	// An MTU that is given at creation is reset when the last port goes.
	if link.Attrs().MTU != l.mtu {
		if err := h.LinkSetMTU(link, l.mtu); err != nil {
			return nil, err
		}
	}
	if link.Attrs().Alias == b.alias() && link.Attrs().Flags&net.FlagUp != 0 {
		return link, nil
	}
	// Pods must not be able to advertise routes to the node. Without duplicate
	// detection the link-local address is usable at once.
	for _, key := range []string{"accept_ra", "accept_dad"} {
		if err := setSysctl("ipv6/conf/"+name+"/"+key, "0"); err != nil && !safefile.IsAbsent(err) {
			return nil, err
		}
	}
	return link, errors.Join(h.LinkSetAlias(link, b.alias()), h.LinkSetUp(link))
}

func (b Bridge) ensureGateway(h *netlink.Handle, link netlink.Link, subnet netip.Prefix, has []netip.Prefix) error {
	if slices.Contains(has, gatewayOf(subnet)) {
		return nil
	}
	if subnet.Addr().Is6() {
		if err := setSysctl("ipv6/conf/"+b.Settings.Bridge+"/disable_ipv6", "0"); err != nil {
			return err
		}
	}
	return h.AddrReplace(link, &netlink.Addr{IPNet: ipNet(gatewayOf(subnet)), Flags: unix.IFA_F_NODAD})
}

// hardwareAddress follows from the IP address, so that no neighbour's cache
// goes stale when an address is reused.
func hardwareAddress(addr netip.Addr) net.HardwareAddr {
	ip := addr.As16()
	return append(net.HardwareAddr{0x02, 0xb5}, ip[12:]...)
}

// findLink returns nil and no error if there is no such link.
func findLink(h *netlink.Handle, name string) (netlink.Link, error) {
	link, err := h.LinkByName(name)
	if errors.As(err, &netlink.LinkNotFoundError{}) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("look up link %s: %w", name, err)
	}
	return link, nil
}

func (b Bridge) lock(deadline time.Time) (*state.Lock, error) {
	lock, err := b.Store.Lock(lockName, deadline)
	if err != nil {
		return nil, cnierr.New(cnierr.IO, "lock the bridge: %w", err)
	}
	return lock, nil
}
