package bridge

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/pkg/internal/cni/hostlocal"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
)

// own is the netlink handle of the calling thread's namespace.
var own = &netlink.Handle{}

// Detach removes a pod's link, and then its leases. addrs, if known, spares it
// from reading every lease. It may be repeated.
func (b Bridge) Detach(key state.Key, addrs []netip.Addr, deadline time.Time) error {
	link, err := findLink(own, vethName(key))
	if link != nil && link.Type() == "veth" {
		err = own.LinkDel(link)
	}
	if err != nil && !errors.Is(err, unix.ENODEV) { // It may die with the pod's namespace meanwhile.
		return fmt.Errorf("remove the pod's link from the bridge: %w", err)
	}
	leases, err := b.leasesOf(key, addrs)
	if err == nil {
		err = b.Leases().Free(leases, deadline)
	}
	if err != nil {
		return fmt.Errorf("free the pod's address on the bridge: %w", err)
	}
	return nil
}

func (b Bridge) leasesOf(key state.Key, addrs []netip.Addr) (leases []hostlocal.Lease, err error) {
	for _, addr := range addrs {
		if l, ok := b.Leases().Get(addr); ok {
			leases = append(leases, l)
		}
	}
	if len(addrs) == 0 {
		leases, err = b.Leases().List()
	}
	return slices.DeleteFunc(leases, func(l hostlocal.Lease) bool { return l.Owner != hostlocal.Owner(key) }), err
}

// Holds reports whether key has a link or a lease on the bridge.
func (b Bridge) Holds(key state.Key) bool {
	link, _ := findLink(own, vethName(key))
	leases, _ := b.leasesOf(key, nil)
	return link != nil || len(leases) > 0
}

// FreeOrphans frees the leases that no pod has: those of an earlier boot, and
// the empty files that a crash leaves.
func (b Bridge) FreeOrphans(deadline time.Time) error {
	if leases, err := b.Leases().List(); len(leases) == 0 {
		return err
	}
	lock, err := b.lock(deadline)
	if err != nil {
		return err
	}
	defer lock.Unlock()
	return b.freeOrphans(own, deadline)
}

// freeOrphans needs the lock, under which no lease is half written.
func (b Bridge) freeOrphans(h *netlink.Handle, deadline time.Time) error {
	leases, err := b.Leases().List()
	if err != nil {
		return err
	}
	orphans := slices.DeleteFunc(leases, func(l hostlocal.Lease) bool {
		key := state.Key(l.Owner)
		if r, err := b.Store.Load(key); err == nil && b.Store.IsLive(r) {
			return true
		}
		link, err := findLink(h, vethName(key))
		return link != nil || err != nil
	})
	if len(orphans) > 0 && b.hasForeignPort(h) { // The reference plugins' pods have no record here.
		orphans = slices.DeleteFunc(orphans, func(l hostlocal.Lease) bool { return l.ContainerID != "" })
	}
	return b.Leases().Free(orphans, deadline)
}

func (b Bridge) hasForeignPort(h *netlink.Handle) bool {
	bridge, _ := findLink(h, b.Settings.Bridge)
	return bridge != nil && slices.ContainsFunc(portsOf(h, bridge), func(name string) bool { return !isVethName(name) })
}

func portsOf(h *netlink.Handle, bridge netlink.Link) []string {
	var names []string
	links, _ := consistent(h.LinkList)
	for _, link := range links {
		if link.Attrs().MasterIndex == bridge.Attrs().Index {
			names = append(names, link.Attrs().Name)
		}
	}
	return names
}

func (b Bridge) isIdle(h *netlink.Handle, link netlink.Link) bool {
	return b.Leases().IsEmpty() && (link == nil || len(portsOf(h, link)) == 0)
}

// RemoveIfIdle removes the bridges of the network, and their rules, unless a
// pod needs them. memory spares it all work when there are none.
func (b Bridge) RemoveIfIdle(memory *state.Memory) error {
	var errs []error
	for name, known := range memory.Bridges {
		if !known.Up || known.Network != b.Network || !b.Leases().IsEmpty() {
			continue
		}
		b.Settings.Bridge = name
		if err := b.remove(); err != nil && !errors.Is(err, flock.ErrBusy) {
			errs = append(errs, fmt.Errorf("remove idle bridge %s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}

func (b Bridge) remove() error {
	lock, err := b.lock(flock.Now)
	if err != nil {
		return err
	}
	defer lock.Unlock()
	name := b.Settings.Bridge
	if known := b.Store.Memory().Bridges[name]; !known.Up || known.Network != b.Network {
		return nil
	}
	link, _, err := b.inspect(own)
	if err != nil || !b.isIdle(own, link) {
		return err
	}
	if link != nil {
		if err := own.LinkDel(link); err != nil {
			return err
		}
	}
	if err := removeRules(name, b.Path); err != nil {
		return err
	}
	_, err = b.Store.Remember(func(m *state.Memory) {
		known := m.Bridges[name]
		known.Up = false
		m.Bridges[name] = known
	})
	return err
}
