package bridge

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/hostlocal"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
)

// vethName follows from the key alone, so that the link is found without a record.
func vethName(key state.Key) string { return vethPrefix + digest(key.FileName()) }

// Gave reports whether result is the bridge's answer to key's ADD.
func Gave(result *chain.Result, key state.Key) bool {
	return slices.Contains(result.HostInterfaces(), vethName(key))
}

// ports returns the links on the bridge, by name.
func (b Bridge) ports() (map[string]netlink.Link, error) {
	bridge, err := findLink(b.Settings.Bridge)
	if bridge == nil {
		return nil, err
	}
	links, err := consistent(netlink.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list links: %w", err)
	}
	ports := map[string]netlink.Link{}
	for _, link := range links {
		if link.Attrs().MasterIndex == bridge.Attrs().Index {
			ports[link.Attrs().Name] = link
		}
	}
	return ports, nil
}

// unleased asks the kernel for the addresses of the pods on the bridge that
// lack a lease in some subnet, as all do once stateDir is lost.
func (b Bridge) unleased(subnets int) (addrs []netip.Addr, err error) {
	_, leases, _ := b.leases() // One that cannot be read counts as lost.
	count := map[string]int{}
	for _, l := range leases {
		count[vethName(keyOf(l))]++
	}
	ports, err := b.ports()
	for name, port := range ports {
		if id := port.Attrs().NetNsID; count[name] < subnets && id >= 0 {
			found, askErr := addressesIn(id)
			addrs, err = append(addrs, found...), errors.Join(err, askErr)
		}
	}
	return addrs, err
}

func keyOf(l hostlocal.Lease) state.Key {
	return state.Key{ContainerID: l.ContainerID, IfName: l.IfName}
}

// addressesIn lists the addresses in the namespace at the other end of a veth
// pair. The netlink library has no call for that.
func addressesIn(netnsID int) (addrs []netip.Addr, err error) {
	socket, err := nl.GetNetlinkSocketAt(netns.None(), netns.None(), unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	if err := unix.SetsockoptInt(socket.GetFd(), unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1); err != nil {
		return nil, err
	}
	request := nl.NewNetlinkRequest(unix.RTM_GETADDR, unix.NLM_F_DUMP)
	request.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: {Socket: socket}}
	request.AddData(nl.NewIfAddrmsg(unix.AF_UNSPEC))
	request.AddData(nl.NewRtAttr(unix.IFA_TARGET_NETNSID, nl.Uint32Attr(uint32(netnsID))))
	messages, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWADDR)
	for _, message := range messages {
		attributes, parseErr := nl.ParseRouteAttrAsMap(message[unix.SizeofIfAddrmsg:])
		addr, _ := netip.AddrFromSlice(attributes[unix.IFA_ADDRESS].Value)
		addrs, err = append(addrs, addr), errors.Join(err, parseErr)
	}
	return addrs, err
}
