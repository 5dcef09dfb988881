package sandbox

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const netnsDir = "/run/netns"

// NetNS is the path of a network namespace.
type NetNS string

// Host is the node's own network namespace.
const Host NetNS = "/proc/1/ns/net"

// The link that Node.Outside makes, and the documentation addresses at its ends.
const (
	Uplink      = "uplink"
	NodeIPv4    = "192.0.2.10"
	NodeIPv6    = "2001:db8::10"
	OutsideIPv4 = "192.0.2.1"
	OutsideIPv6 = "2001:db8::1"
)

// The main thread stays in the node's namespace: /proc/self follows it.
func init() { runtime.LockOSThread() }

// NewNetNS makes /run/netns/name, with its loopback link up.
func (n *Node) NewNetNS(name string) NetNS {
	n.t.Helper()
	path := filepath.Join(netnsDir, name)
	n.WriteFile(path, "")
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			done <- fmt.Errorf("make a network namespace: %w", err)
			return
		}
		done <- errors.Join(mount("/proc/thread-self/ns/net", path, "", unix.MS_BIND), loopbackUp())
	}()
	n.Must(<-done)
	return NetNS(path)
}

// Do runs f on a thread in the namespace.
func (s NetNS) Do(f func() error) error {
	return ns.WithNetNSPath(string(s), func(ns.NetNS) error { return f() })
}

// Destroy removes the namespace and its path. The kernel would delete the
// namespace's veth pairs a little later; doing it here keeps tests repeatable.
func (s NetNS) Destroy() error {
	err := s.Do(func() error { return deleteLinks(func(l netlink.Link) bool { return l.Type() == "veth" }) })
	return errors.Join(err, unix.Unmount(string(s), unix.MNT_DETACH), os.Remove(string(s)))
}

// HasLink reports whether the namespace holds a link of that name.
func (s NetNS) HasLink(name string) bool {
	return s.Do(func() error { _, err := netlink.LinkByName(name); return err }) == nil
}

func deleteLinks(chosen func(netlink.Link) bool) error {
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	for _, link := range links {
		if !chosen(link) {
			continue
		}
		if err := netlink.LinkDel(link); err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("delete %s: %w", link.Attrs().Name, err)
		}
	}
	return nil
}

// Family is a set of IP versions.
type Family int

// The families of Node.Outside.
const (
	IPv4 Family = 1 << iota
	IPv6
	DualStack = IPv4 | IPv6
)

// Outside makes a second machine, which is the node's default gateway. It
// routes everything to the node in turn, so only the node's rules protect pods.
func (n *Node) Outside(family Family) NetNS {
	n.t.Helper()
	outside := n.NewNetNS("outside")
	handle, err := os.Open(string(outside))
	n.Must(err)
	defer handle.Close()
	attrs := netlink.NewLinkAttrs()
	attrs.Name = Uplink
	n.Must(netlink.LinkAdd(&netlink.Veth{LinkAttrs: attrs, PeerName: Uplink, PeerNamespace: netlink.NsFd(handle.Fd())}))
	if family&IPv4 != 0 {
		n.Must(configureUplink(NodeIPv4+"/24", OutsideIPv4))
		n.Must(outside.Do(func() error { return configureUplink(OutsideIPv4+"/24", NodeIPv4) }))
	}
	if family&IPv6 != 0 {
		n.Must(configureUplink(NodeIPv6+"/64", OutsideIPv6))
		n.Must(outside.Do(func() error { return configureUplink(OutsideIPv6+"/64", NodeIPv6) }))
	}
	return outside
}

func configureUplink(cidr, gateway string) error {
	link, err := netlink.LinkByName(Uplink)
	if err != nil {
		return err
	}
	addr, err := netlink.ParseAddr(cidr)
	if err != nil {
		return err
	}
	addr.Flags = unix.IFA_F_NODAD
	// A link-local address that is still on probation delays neighbour discovery.
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/"+Uplink+"/accept_dad", []byte("0"), 0)
	if err := errors.Join(netlink.LinkSetUp(link), netlink.AddrAdd(link, addr)); err != nil {
		return err
	}
	return netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: net.ParseIP(gateway)})
}
