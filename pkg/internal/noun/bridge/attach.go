package bridge

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/hostlocal"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/podns"
)

// Attach connects a pod, and adds what it made to result. After an error the
// caller calls Detach.
func (b Bridge) Attach(key state.Key, netnsPath string, result *current.Result, mayLive MayLive, deadline time.Time) error {
	namespace, err := podns.Open(netnsPath)
	if err != nil {
		return cnierr.New(cnierr.Namespace, "CNI_NETNS is unusable: %w", err)
	}
	defer func() { _ = namespace.Close() }() // Nothing was written to it.
	p := &pod{key: key, ns: namespace}
	veth, err := b.admit(p, mayLive, deadline)
	if err != nil {
		return err
	}
	if err := p.connect(veth, result); err != nil {
		return fmt.Errorf("connect %s to bridge %s: %w", key.IfName, b.Settings.Bridge, err)
	}
	return nil
}

type pod struct {
	key   state.Key
	ns    ns.NetNS
	addrs []netip.Prefix
}

// admit readies the bridge, and gives the pod its leases and its link. From
// then on the link keeps the bridge from being removed, so the lock can go.
func (b Bridge) admit(p *pod, mayLive MayLive, deadline time.Time) (*netlink.Veth, error) {
	unlock, err := b.lock(deadline)
	if err != nil {
		return nil, err
	}
	defer unlock()
	l, err := b.ensure(deadline)
	if err != nil {
		return nil, err
	}
	dir, dirErr := b.LeaseDir()
	inUse, err := b.unleased(len(l.subnets))
	if err = errors.Join(dirErr, err); err != nil {
		return nil, cnierr.New(cnierr.TryAgain, "cannot tell which addresses are in use on the bridge: %w", err)
	}
	for i, subnet := range l.subnets {
		addr, err := dir.Reserve(p.key.Owner(), subnet, i, inUse, deadline)
		if errors.Is(err, hostlocal.ErrFull) && b.freeOrphans(mayLive, deadline) == nil {
			addr, err = dir.Reserve(p.key.Owner(), subnet, i, inUse, deadline)
		}
		if errors.Is(err, hostlocal.ErrFull) {
			return nil, fullError(subnet)
		}
		if err != nil {
			return nil, cnierr.New(cnierr.IO, "lease an address on the bridge: %w", err)
		}
		p.addrs = append(p.addrs, netip.PrefixFrom(addr, subnet.Bits()))
	}
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.MTU, veth.Flags, veth.MasterIndex = vethName(p.key), l.mtu, net.FlagUp, l.link.Attrs().Index
	veth.PeerName, veth.PeerNamespace = p.key.IfName, netlink.NsFd(p.ns.Fd())
	veth.PeerHardwareAddr = hardwareAddress(p.addrs[0].Addr())
	// One queue each: by default a veth gets one per processor, and then gives them back slowly.
	veth.NumTxQueues, veth.NumRxQueues = 1, 1
	if err := netlink.LinkAdd(veth); err != nil {
		return nil, fmt.Errorf("add the pod's veth pair to bridge %s: %w", b.Settings.Bridge, err)
	}
	return veth, nil
}

func fullError(subnet netip.Prefix) error {
	return cnierr.New(cnierr.TryAgain, `the bridge is full: no address is free in %s; stop some pods, or widen "fallback.subnets"`, subnet)
}

func (p pod) connect(veth *netlink.Veth, result *current.Result) error {
	if err := netlink.LinkSetHairpin(veth, true); err != nil {
		return fmt.Errorf("set hairpin mode: %w", err)
	}
	var routes []*types.Route
	err := p.ns.Do(func(ns.NetNS) (err error) {
		routes, err = p.configure()
		return err
	})
	if err != nil {
		return err
	}
	// Asking for a link also makes the kernel act on its pending carrier change,
	// so the pod's first packet is not lost.
	port, portErr := netlink.LinkByIndex(veth.Index)
	bridge, bridgeErr := netlink.LinkByIndex(veth.MasterIndex)
	if err := errors.Join(portErr, bridgeErr); err != nil {
		return fmt.Errorf("read the new link: %w", err)
	}
	result.Interfaces = append(result.Interfaces, describe(bridge), describe(port),
		&current.Interface{Name: p.key.IfName, Mac: veth.PeerHardwareAddr.String(), Sandbox: p.ns.Path()})
	inPod := len(result.Interfaces) - 1
	for _, addr := range p.addrs {
		result.IPs = append(result.IPs, &current.IPConfig{Interface: &inPod, Address: *ipNet(addr), Gateway: hostlocal.Gateway(addr).AsSlice()})
	}
	result.Routes = append(result.Routes, routes...)
	return nil
}

func describe(link netlink.Link) *current.Interface {
	return &current.Interface{Name: link.Attrs().Name, Mac: link.Attrs().HardwareAddr.String()}
}

// configure runs inside the pod's namespace, and returns the routes that it added.
func (p pod) configure() ([]*types.Route, error) {
	link, err := netlink.LinkByName(p.key.IfName)
	if err != nil {
		return nil, fmt.Errorf("find the pod's link: %w", err)
	}
	if err := p.enableIPv6(); err != nil {
		return nil, err
	}
	if err := netlink.LinkSetUp(link); err != nil {
		return nil, fmt.Errorf("bring the pod's link up: %w", err)
	}
	var routes []*types.Route
	for _, addr := range p.addrs {
		if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(addr), Flags: unix.IFA_F_NODAD}); err != nil {
			return nil, fmt.Errorf("add address %s: %w", addr, err)
		}
		anywhere, gateway := ipNet(netip.PrefixFrom(addr.Addr(), 0).Masked()), hostlocal.Gateway(addr).AsSlice()
		err := netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: anywhere, Gw: gateway})
		if errors.Is(err, unix.EEXIST) { // Another of the pod's interfaces has the default route.
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("add the default route: %w", err)
		}
		routes = append(routes, &types.Route{Dst: *anywhere, GW: gateway})
	}
	return routes, nil
}

func (p pod) enableIPv6() error {
	for _, addr := range p.addrs {
		if addr.Addr().Is4() {
			continue
		}
		for _, key := range []string{"accept_ra", "accept_dad", "disable_ipv6"} {
			if err := setSysctl("ipv6/conf/"+p.key.IfName+"/"+key, "0"); err != nil {
				return fmt.Errorf("enable IPv6 in the pod: %w", err)
			}
		}
	}
	return nil
}
