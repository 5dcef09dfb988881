package attach

import (
	"cmp"
	"errors"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/judge/inventory"
	"github.com/cni-backstop/backstop/pkg/internal/judge/policy"
	"github.com/cni-backstop/backstop/pkg/internal/noun/bridge"
	"github.com/cni-backstop/backstop/pkg/internal/noun/calllog"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/procs"
)

// statusTimeout is short because containerd gives STATUS no deadline, and a
// hung one blocks the whole node.
const statusTimeout = 2 * time.Second

// Status is STATUS: it succeeds when some ADD could be served.
func Status(c *settings.Settings, s *state.Store, call chain.Call) (report calllog.Report, err error) {
	deadline := time.Now().Add(statusTimeout)
	p := provider.DiscoverPatiently(c, call.Dirs(), deadline)
	report.Warn(s.NoteAbsence(c.Network, p.State == provider.Missing))
	switch p.State {
	case provider.Complete:
		report.Via, report.Network, report.Conf = string(state.ViaProvider), p.List.Name, p.List
		return report, forwardStatus(s, c.Network, p, call, deadline)
	case provider.Missing:
		inv := inventory.New(c, s)
		absence, _ := observeAbsence(c.Network, s, inv) // A history that cannot be written fails the next check.
		if err = policy.RefuseAll(c.Fallback, absence); err == nil {
			b := bridge.For(s, c, chain.Getenv(call.Env, "PATH"))
			err = cmp.Or(unrecordedError(cmp.Or(s.History().Err, s.CheckWritable())), b.CheckRoom(inv.MayLive, deadline))
		}
		if err != nil {
			return report, cnierr.New(cnierr.NotAvailable, "%w; the bridge is refused: %w", p.Err, err)
		}
		report.Via, report.Network, report.Reason = string(state.ViaFallback), bridge.NetworkName(c.Network), p.Err.Error()
		return report, nil
	default:
		return report, cnierr.New(cnierr.NotAvailable, "%w", p.Err)
	}
}

// observeAbsence keeps in the history what the inventory has learnt.
func observeAbsence(network string, s *state.Store, inv *inventory.Inventory) (policy.Absence, error) {
	absence, deadCache := inv.Absence()
	return absence, s.UpdateProvider(network, func(h *state.ProviderHistory) {
		h.Served, h.DeadCache = h.Served || absence.Pods == policy.Yes, deadCache
	})
}

// forwardStatus forwards one STATUS at a time, which bounds a provider that calls back.
func forwardStatus(s *state.Store, network string, p *provider.Provider, call chain.Call, deadline time.Time) error {
	if !conflist.AtLeast(p.List.Version, "1.1.0") {
		return nil
	}
	name := "status/" + network
	lock, err := s.Lock(name, flock.Now)
	if err != nil && procs.IsNested() {
		return cnierr.New(cnierr.NotAvailable, "%w", provider.LoopError(p.String()))
	}
	if errors.Is(err, flock.ErrBusy) {
		if lock, err = s.Lock(name, deadline); err != nil {
			return cnierr.New(cnierr.NotAvailable, "%s has not answered an earlier STATUS", p)
		}
	}
	defer lock.Unlock()
	if err = p.Chain().Each(call, nil, deadline); err == nil {
		return nil
	}
	if code := cnierr.Wire(err).Code; code == cnierr.NotAvailable || code == cnierr.LimitedConnectivity {
		return err
	}
	return cnierr.New(cnierr.NotAvailable, "%s: %w", p, err)
}
