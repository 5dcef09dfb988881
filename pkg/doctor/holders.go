package doctor

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"

	"github.com/vishvananda/netlink"

	"github.com/cni-backstop/backstop/pkg/internal/cni/hostlocal"
	"github.com/cni-backstop/backstop/pkg/internal/judge/inventory"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/podns"
)

// holders is everyone who may have a claim on a lease.
//
// The runtime's list alone is not enough: containerd 2 lists a sandbox only
// after its ADD, and podman, nerdctl and Nomad use the same folders. So, after
// the leases were read, this looks for a plugin that is still running, then for
// the address in any namespace, then asks the runtime. A sandbox that is
// starting passes through those three in the same order, and cannot be missed.
type holders struct {
	ids   map[string]bool
	addrs map[netip.Addr]bool
	// doubt says why a lease with no holder may have one all the same.
	doubt error
}

func (f *facts) findHolders() *holders {
	h := &holders{ids: map[string]bool{}, addrs: map[netip.Addr]bool{}}
	h.addRunningPlugins()
	h.addKnown(f.inventory, f.store)
	h.addNamespaces()
	if f.cri == nil {
		h.doubt = errors.New("no runtime answers, to confirm it")
		return h
	}
	sandboxes, err := f.cri.client.Sandboxes(f.ctx)
	if h.doubt = errors.Join(h.doubt, err); !f.Runtime.IsInSight() {
		h.doubt = errors.New("the runtime's processes cannot be seen from here, as in a container")
	}
	for _, s := range sandboxes {
		h.ids[s.ID] = true
		for _, ip := range s.IPs {
			if addr, err := netip.ParseAddr(ip); err == nil {
				h.addrs[addr] = true
			}
		}
	}
	return h
}

func (h *holders) holds(l hostlocal.Lease) bool {
	return h.addrs[l.Addr] || l.ContainerID != "" && h.ids[l.ContainerID]
}

func (h *holders) addRunningPlugins() {
	paths, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range paths {
		environ, _ := os.ReadFile(path) // The process may have ended.
		for variable := range bytes.SplitSeq(environ, []byte{0}) {
			if id, ok := bytes.CutPrefix(variable, []byte("CNI_CONTAINERID=")); ok {
				h.ids[string(id)] = true
			}
		}
	}
}

// addKnown leaves to Backstop's own teardown the leases that it has a record or a
// debt for. It also covers sandboxes that move the address out of their namespace, as gVisor does.
func (h *holders) addKnown(inv *inventory.Inventory, s *state.Store) {
	inv.Refresh()
	all, err := inv.All()
	for _, a := range all {
		h.ids[a.ContainerID] = h.ids[a.ContainerID] || a.IsRecorded || a.RecordErr != nil || a.Life == inventory.Live
	}
	debts, debtsErr := s.Debts()
	for _, debt := range debts {
		h.ids[debt.ContainerID] = true
	}
	h.doubt = errors.Join(h.doubt, err, debtsErr)
}

func (h *holders) addNamespaces() {
	seen := map[uint64]bool{}
	for _, pattern := range []string{"/run/netns/*", "/var/run/netns/*", "/run/docker/netns/*", "/run/containerd/*/netns/*", "/proc/[0-9]*/ns/net"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			var stat syscall.Stat_t
			if syscall.Stat(path, &stat) != nil || seen[stat.Ino] {
				continue
			}
			switch err := h.addNamespace(path); {
			case err == nil, errors.Is(err, podns.ErrOwn):
				seen[stat.Ino] = true
			case !errors.Is(err, podns.ErrGone):
				h.doubt = fmt.Errorf("cannot look into %s: %w", path, err)
			}
		}
	}
}

func (h *holders) addNamespace(path string) error {
	return podns.Do(path, func() error {
		addrs, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
		for _, a := range addrs {
			addr, _ := netip.AddrFromSlice(a.IP)
			h.addrs[addr.Unmap()] = true
		}
		return err
	})
}
