//go:build e2e

package e2e

import (
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// A standIn takes the place of a provider's daemon that cannot run here. It
// hands out addresses to the real plugin, and keeps the books across restarts.
type standIn struct {
	subnet netip.Prefix
	server *http.Server

	mu     sync.Mutex
	issued int
	owners map[string]string
}

func (s *site) newStandIn() *standIn {
	d := &standIn{subnet: netip.MustParsePrefix(s.PodCIDR), server: &http.Server{ReadHeaderTimeout: time.Minute}, owners: map[string]string{}}
	s.t.Cleanup(d.stop)
	return d
}

func (d *standIn) start(listener net.Listener, handler http.Handler) {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	d.server = server
	go func() { _ = server.Serve(listener) }()
}

func (d *standIn) stop() { _ = d.server.Close() }

func (d *standIn) gateway() string { return nth(d.subnet, 1) }

func (d *standIn) nextAddress() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.issued++
	return nth(d.subnet, 1+d.issued)
}

func (d *standIn) hold(owner, address string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.owners[owner] = address
}

func (d *standIn) knows(owner string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.owners[owner] != ""
}

func (d *standIn) release(owner string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.owners, owner)
}

func (d *standIn) addresses() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.owners))
}
