// Package sweep removes what the reference plugins leave of an attachment when
// their DEL cannot run, fails, or finds the namespace gone. It removes only what
// provably belongs to that attachment.
package sweep

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"github.com/containernetworking/plugins/pkg/utils"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/cni/hostlocal"
	"github.com/cni-backstop/backstop/pkg/internal/sys/podns"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Target is an attachment that has ended.
type Target struct {
	hostlocal.Owner
	// List is the chain that attached it, or the best guess.
	List *conflist.List
	// NetNS is the namespace that the runtime names in this call. Any other
	// path may be another pod's by now.
	NetNS string
	// HasSibling says that the container has another attachment, so that its ID
	// alone proves nothing.
	HasSibling func() bool
	// Path is the PATH in which iptables is sought.
	Path string
}

// Run sweeps. It goes on past an error, and may be repeated.
func (t Target) Run(deadline time.Time) error {
	held, leaseErr := t.leasesWhere(t.owns)
	networks := t.networks(held)
	linkErr, rulesErr := Interface(t.NetNS, t.IfName), t.addressRules(held, deadline)
	errs := []error{
		leaseErr, linkErr, rulesErr, t.iptablesRules(networks, deadline), t.nftablesRules(), t.shapers(networks),
		safefile.Remove(filepath.Join("/run/cni/tuning", t.ContainerID+"_"+t.IfName+".json")),
	}
	// While the interface stays, so does its address; and only the lease proves whose the address's rules are.
	if linkErr == nil && rulesErr == nil {
		for dir, leases := range held {
			errs = append(errs, dir.Free(leases, deadline))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("sweep: %w", err)
	}
	return nil
}

// MayBeLeft looks, cheaply, for the attachment's interface and the leases of its addresses.
func (t Target) MayBeLeft(addrs []netip.Addr) bool {
	hasLink, linkErr := podns.HasLink(t.NetNS, t.IfName)
	dirs, err := hostlocal.DirsOf(t.List)
	return hasLink || linkErr != nil || err != nil || slices.ContainsFunc(dirs, func(dir hostlocal.Dir) bool {
		leases, err := dir.Get(addrs...)
		return err != nil || slices.ContainsFunc(leases, func(l hostlocal.Lease) bool { return l.Owner == t.Owner })
	})
}

// Interfaces returns the interfaces for which the container has a lease.
func (t Target) Interfaces() (names []string, _ error) {
	held, err := t.leasesWhere(func(l hostlocal.Lease) bool { return l.ContainerID == t.ContainerID })
	for _, leases := range held {
		for _, l := range leases {
			names = append(names, l.IfName)
		}
	}
	return names, err
}

// AddressRules removes the rules that are keyed by address. Only the lease
// proves whose they are, so it must come before the DEL that frees the lease.
func (t Target) AddressRules(deadline time.Time) error {
	held, err := t.leasesWhere(t.owns)
	return errors.Join(err, t.addressRules(held, deadline))
}

func (t Target) leasesWhere(owns func(hostlocal.Lease) bool) (map[hostlocal.Dir][]hostlocal.Lease, error) {
	held := map[hostlocal.Dir][]hostlocal.Lease{}
	dirs, err := hostlocal.DirsOf(t.List)
	errs := []error{err}
	for _, dir := range dirs {
		leases, err := dir.List()
		if leases = slices.DeleteFunc(leases, func(l hostlocal.Lease) bool { return !owns(l) }); len(leases) > 0 {
			held[dir] = leases
		}
		errs = append(errs, err)
	}
	return held, errors.Join(errs...)
}

func (t Target) owns(l hostlocal.Lease) bool {
	return l.ContainerID == t.ContainerID && (l.IfName == t.IfName || l.IfName == "" && !t.HasSibling())
}

// networks returns the names under which plugins may have filed their work.
func (t Target) networks(held map[hostlocal.Dir][]hostlocal.Lease) []string {
	names := append(t.List.Strings("name"), t.List.Name)
	for dir := range held {
		names = append(names, dir.Network())
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Interface removes a link from the pod namespace at path, if there is one. A
// physical device stays: the kernel returns it to the node with the namespace.
func Interface(path, name string) error {
	err := podns.Do(path, func() error { return removeLink(name, func(kind string) bool { return kind != "device" }) })
	if errors.Is(err, podns.ErrGone) || errors.Is(err, podns.ErrOwn) {
		return nil
	}
	return err
}

// shapers removes the bandwidth plugin's ifb devices.
func (t Target) shapers(networks []string) error {
	var errs []error
	for _, network := range networks {
		name := utils.MustFormatHashWithPrefix(unix.IFNAMSIZ-1, "bwp", network+t.ContainerID)
		errs = append(errs, removeLink(name, func(kind string) bool { return kind == "ifb" }))
	}
	return errors.Join(errs...)
}

func removeLink(name string, mayRemove func(kind string) bool) error {
	link, err := netlink.LinkByName(name)
	if err == nil && mayRemove(link.Type()) {
		err = netlink.LinkDel(link)
	}
	// The kernel refuses to delete a device that is backed by hardware.
	if err == nil || errors.As(err, &netlink.LinkNotFoundError{}) || errors.Is(err, unix.ENODEV) || errors.Is(err, unix.EOPNOTSUPP) {
		return nil
	}
	return fmt.Errorf("remove link %q: %w", name, err)
}
