// Package hostlocal works on host-local's folders, in its format and under its lock.
//
// host-local's own packages cannot serve here: their lock has no deadline, and
// the allocator reads every lease on each call and imports pkg/ip, whose
// initialisers would slow every run of the plugin.
package hostlocal

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// DefaultDataDir holds a folder for each network of host-local.
const DefaultDataDir = "/var/lib/cni/networks"

const separator = "\r\n"

// ErrFull says that a subnet has no free address.
var ErrFull = errors.New("no address is free")

// Owner is who holds a lease. It is zero for an empty file, which a crash can
// leave, and has no IfName in the files of old host-local releases.
type Owner struct {
	ContainerID, IfName string
}

// Lease is one reserved address.
type Lease struct {
	Addr netip.Addr
	Owner
}

// Dir is the folder of one network.
type Dir string

// Dirs returns the folders of all networks in dataDir.
func Dirs(dataDir string) ([]Dir, error) {
	names, err := safefile.List(dataDir)
	dirs := make([]Dir, len(names))
	for i, name := range names {
		dirs[i] = Dir(filepath.Join(dataDir, name))
	}
	return dirs, err
}

// DirsOf returns the folders in which a chain may have leases. A meta-plugin
// may use another network's name, so those are all the networks of the default
// data folder and of any that the chain names.
func DirsOf(list *conflist.List) ([]Dir, error) {
	dirs, err := Dirs(DefaultDataDir)
	for _, dataDir := range list.Strings("dataDir") {
		if filepath.IsAbs(dataDir) && filepath.Clean(dataDir) != DefaultDataDir {
			more, moreErr := Dirs(dataDir)
			dirs, err = append(dirs, more...), errors.Join(err, moreErr)
		}
	}
	return dirs, err
}

// Network returns the name of d's network.
func (d Dir) Network() string { return filepath.Base(string(d)) }

func (d Dir) file(name string) string { return filepath.Join(string(d), name) }

// Get returns those of addrs that are leased. An error leaves the rest valid.
func (d Dir) Get(addrs ...netip.Addr) (leases []Lease, err error) {
	for _, addr := range addrs {
		data, readErr := safefile.ReadOwn(d.file(addr.String()), safefile.MaxSize)
		if readErr == nil {
			id, ifName, _ := strings.Cut(strings.TrimSpace(string(data)), separator)
			leases = append(leases, Lease{Addr: addr, Owner: Owner{ContainerID: id, IfName: ifName}})
		} else if !safefile.IsAbsent(readErr) {
			err = errors.Join(err, readErr)
		}
	}
	return leases, err
}

// Addresses returns the addresses that are leased in d. It reads no lease.
func (d Dir) Addresses() (addrs []netip.Addr, err error) {
	names, err := safefile.List(string(d))
	for _, name := range names {
		if addr, err := netip.ParseAddr(name); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs, err
}

// List returns the leases in d. An absent folder has none.
func (d Dir) List() ([]Lease, error) {
	addrs, listErr := d.Addresses()
	leases, err := d.Get(addrs...)
	return leases, errors.Join(listErr, err)
}

// Free removes each of leases that, under host-local's lock, still has the same owner.
func (d Dir) Free(leases []Lease, deadline time.Time) error {
	if len(leases) == 0 {
		return nil
	}
	lock, err := d.lock(deadline)
	if err != nil {
		return err
	}
	defer lock.Close()
	var errs []error
	for _, l := range leases {
		now, err := d.Get(l.Addr)
		if slices.Contains(now, l) {
			err = safefile.Remove(d.file(l.Addr.String()))
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// Reserve leases owner an address of subnet, which is range set number
// rangeSet, and none of inUse. As in host-local, addresses go round so that one
// is reused as late as possible.
func (d Dir) Reserve(owner Owner, subnet netip.Prefix, rangeSet int, inUse []netip.Addr, deadline time.Time) (netip.Addr, error) {
	lock, err := d.lock(deadline)
	if err != nil {
		return netip.Addr{}, err
	}
	defer lock.Close()
	cursor, err := safefile.Create(d.file("last_reserved_ip."+strconv.Itoa(rangeSet)), os.O_RDWR)
	if err != nil {
		return netip.Addr{}, err
	}
	defer cursor.Close()
	text, _ := safefile.ReadAll(cursor, safefile.MaxSize)
	last, _ := netip.ParseAddr(string(text)) // Without a cursor, start at the beginning.

	draft, err := d.draft(owner)
	if err != nil {
		return netip.Addr{}, err
	}
	defer func() { _ = safefile.Remove(draft) }() // The next draft removes it otherwise.
	addr := last
	for range Size(subnet) {
		if addr = next(subnet, addr); slices.Contains(inUse, addr) {
			continue
		}
		err := os.Link(draft, d.file(addr.String()))
		if err == nil {
			moveCursor(cursor, addr, len(text))
		}
		if !errors.Is(err, os.ErrExist) {
			return addr, err
		}
	}
	return netip.Addr{}, fmt.Errorf("%w in %s", ErrFull, subnet)
}

// Size returns the number of pod addresses in subnet, or about a billion if there are more.
func Size(subnet netip.Prefix) int {
	size := 1<<min(30, subnet.Addr().BitLen()-subnet.Bits()) - 2 // The network's own, and the gateway.
	if subnet.Addr().Is4() {
		size-- // The broadcast address.
	}
	return size
}

// moveCursor overwrites in place: ext4 flushes a file that was truncated to
// nothing when it is closed. The cursor is only a hint, so errors do not matter.
func moveCursor(cursor *os.File, addr netip.Addr, oldSize int) {
	if n, _ := cursor.WriteAt([]byte(addr.String()), 0); n < oldSize {
		_ = cursor.Truncate(int64(n))
	}
}

// next returns the pod address that follows addr.
func next(subnet netip.Prefix, addr netip.Addr) netip.Addr {
	addr = addr.Next()
	isBroadcast := addr.Is4() && !subnet.Contains(addr.Next())
	if first := Gateway(subnet).Next(); !subnet.Contains(addr) || isBroadcast || addr.Less(first) {
		return first
	}
	return addr
}

// Gateway returns the address that host-local sets aside in subnet.
func Gateway(subnet netip.Prefix) netip.Addr { return subnet.Masked().Addr().Next() }

// draft writes a lease that has no address yet. Linking it into place means
// that a kill cannot leave a lease without an owner, as it can in host-local.
func (d Dir) draft(owner Owner) (string, error) {
	path := safefile.TempPath(d.file("lease"))
	if err := safefile.Remove(path); err != nil { // A leftover may be linked to a live lease.
		return "", err
	}
	f, err := safefile.Open(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return "", err
	}
	_, err = f.WriteString(owner.ContainerID + separator + owner.IfName)
	return path, errors.Join(err, f.Close())
}

func (d Dir) lock(deadline time.Time) (*os.File, error) {
	f, err := safefile.Create(d.file("lock"), os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	if err := flock.Whole(f, deadline); err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("lock the leases in %s: %w", d, err)
	}
	return f, nil
}
