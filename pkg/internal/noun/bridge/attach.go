package bridge

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/hostlocal"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/podns"
)

// vethName follows from the key alone, so that the link is found without a record.
func vethName(key state.Key) string { return vethPrefix + digest(key.FileName()) }

func isVethName(name string) bool { return strings.HasPrefix(name, vethPrefix) }

// Attach connects a pod, and adds what it made to result. After an error the
// caller calls Detach.
func (b Bridge) Attach(key state.Key, netnsPath string, result *current.Result, deadline time.Time) error {
	ns, err := podns.Open(netnsPath)
	if err != nil {
		return cnierr.New(cnierr.Namespace, "CNI_NETNS is unusable: %w", err)
	}
	defer ns.Close()
	h, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("open netlink: %w", err)
	}
	defer h.Close()

	l, addrs, err := b.admit(h, key, deadline)
	if err != nil {
		return err
	}
	p := pod{key: key, ns: ns, path: netnsPath, addrs: addrs}
	if err := p.connect(h, l, result); err != nil {
		return fmt.Errorf("connect %s to bridge %s: %w", key.IfName, b.Settings.Bridge, err)
	}
	return nil
}

// admit readies the bridge and leases the pod's addresses. From then on the
// leases keep the bridge from being removed, so the lock can go.
func (b Bridge) admit(h *netlink.Handle, key state.Key, deadline time.Time) (layout, []netip.Prefix, error) {
	lock, err := b.lock(deadline)
	if err != nil {
		return layout{}, nil, err
	}
	defer lock.Unlock()
	l, err := b.ensure(h)
	if err != nil {
		return l, nil, err
	}
	var addrs []netip.Prefix
	for i, subnet := range l.subnets {
		addr, err := b.Leases().Reserve(hostlocal.Owner(key), subnet, i, deadline)
		if errors.Is(err, hostlocal.ErrFull) && b.freeOrphans(h, deadline) == nil {
			addr, err = b.Leases().Reserve(hostlocal.Owner(key), subnet, i, deadline)
		}
		if errors.Is(err, hostlocal.ErrFull) {
			return l, nil, cnierr.New(cnierr.TryAgain, `the bridge is full: %w; stop some pods, or widen "fallback.subnets"`, err)
		}
		if err != nil {
			return l, nil, cnierr.New(cnierr.IO, "lease an address on the bridge: %w", err)
		}
		addrs = append(addrs, netip.PrefixFrom(addr, subnet.Bits()))
	}
	return l, addrs, nil
}

type pod struct {
	key   state.Key
	ns    *podns.Namespace
	path  string
	addrs []netip.Prefix
}

func (p pod) connect(h *netlink.Handle, l layout, result *current.Result) error {
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.MTU, veth.Flags, veth.MasterIndex = vethName(p.key), l.mtu, net.FlagUp, l.link.Attrs().Index
	veth.PeerName, veth.PeerNamespace = p.key.IfName, netlink.NsFd(p.ns.FD())
	veth.PeerHardwareAddr = hardwareAddress(p.addrs[0].Addr())
	// One queue each: by default a veth gets one per processor, and then gives them back slowly.
	veth.NumTxQueues, veth.NumRxQueues = 1, 1
	if err := h.LinkAdd(veth); err != nil {
		return fmt.Errorf("add the veth pair: %w", err)
	}
	if err := h.LinkSetHairpin(veth, true); err != nil {
		return fmt.Errorf("set hairpin mode: %w", err)
	}
	var routes []*types.Route
	err := p.ns.Do(func() (err error) {
		routes, err = p.configure()
		return err
	})
	if err != nil {
		return err
	}
	// Asking for a link also makes the kernel act on its pending carrier change,
	// so the pod's first packet is not lost.
	port, portErr := h.LinkByIndex(veth.Index)
	bridge, bridgeErr := h.LinkByIndex(veth.MasterIndex)
	if err := errors.Join(portErr, bridgeErr); err != nil {
		return fmt.Errorf("read the new link: %w", err)
	}
	result.Interfaces = append(result.Interfaces, describe(bridge), describe(port),
		&current.Interface{Name: p.key.IfName, Mac: veth.PeerHardwareAddr.String(), Sandbox: p.path})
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
	h, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open netlink: %w", err)
	}
	defer h.Close()
	link, err := h.LinkByName(p.key.IfName)
	if err != nil {
		return nil, fmt.Errorf("find the pod's link: %w", err)
	}
	if err := p.enableIPv6(); err != nil {
		return nil, err
	}
	if err := h.LinkSetUp(link); err != nil {
		return nil, fmt.Errorf("bring the pod's link up: %w", err)
	}
	var routes []*types.Route
	for _, addr := range p.addrs {
		if err := h.AddrAdd(link, &netlink.Addr{IPNet: ipNet(addr), Flags: unix.IFA_F_NODAD}); err != nil {
			return nil, fmt.Errorf("add address %s: %w", addr, err)
		}
		anywhere, gateway := ipNet(netip.PrefixFrom(addr.Addr(), 0).Masked()), hostlocal.Gateway(addr).AsSlice()
		err := h.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: anywhere, Gw: gateway})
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
