package bridge

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/vishvananda/netlink"

	"github.com/cni-backstop/backstop/pkg/internal/cni/hostlocal"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/podns"
)

// Check verifies the link, addresses, routes and leases that Attach put in result.
func (b Bridge) Check(key state.Key, netnsPath string, result *current.Result) error {
	if err := b.checkPort(key); err != nil {
		return err
	}
	ns, err := podns.Open(netnsPath)
	if err != nil {
		return err
	}
	defer ns.Close()
	h, err := ns.Netlink()
	if err != nil {
		return fmt.Errorf("open netlink: %w", err)
	}
	defer h.Close()
	link, err := findUpLink(h, key.IfName)
	if err != nil {
		return err
	}
	for _, ip := range result.IPs {
		// Attach adds the pod's interface last; other addresses came in prevResult.
		if ip.Interface == nil || *ip.Interface != len(result.Interfaces)-1 {
			continue
		}
		addr := prefixOf(&ip.Address)
		if l, ok := b.Leases().Get(addr.Addr()); !ok || l.Owner != hostlocal.Owner(key) {
			return fmt.Errorf("the pod no longer holds the lease of %s", addr.Addr())
		}
		if err := checkAddress(h, link, addr, result); err != nil {
			return err
		}
	}
	return nil
}

func (b Bridge) checkPort(key state.Key) error {
	bridge, err := findUpLink(own, b.Settings.Bridge)
	if err != nil {
		return err
	}
	port, err := findUpLink(own, vethName(key))
	if err == nil && port.Attrs().MasterIndex != bridge.Attrs().Index {
		return fmt.Errorf("link %s is no longer on bridge %s", port.Attrs().Name, b.Settings.Bridge)
	}
	return err
}

func findUpLink(h *netlink.Handle, name string) (netlink.Link, error) {
	link, err := findLink(h, name)
	if err == nil && (link == nil || link.Attrs().Flags&net.FlagUp == 0) {
		return nil, fmt.Errorf("link %s is absent or down", name)
	}
	return link, err
}

func checkAddress(h *netlink.Handle, link netlink.Link, addr netip.Prefix, result *current.Result) error {
	addrs, err := listAddresses(h, link)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(addrs, func(a netlink.Addr) bool { return prefixOf(a.IPNet) == addr }) {
		return fmt.Errorf("link %s has lost address %s", link.Attrs().Name, addr)
	}
	routes, err := listRoutes(h)
	if err != nil {
		return err
	}
	gateway := net.IP(hostlocal.Gateway(addr).AsSlice())
	for _, want := range result.Routes {
		isIt := func(r netlink.Route) bool { return r.Gw.Equal(gateway) && r.Dst.String() == want.Dst.String() }
		if want.GW.Equal(gateway) && !slices.ContainsFunc(routes, isIt) {
			return fmt.Errorf("the pod has lost its route to %s via %s", &want.Dst, gateway)
		}
	}
	return nil
}
