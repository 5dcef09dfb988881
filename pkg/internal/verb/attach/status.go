package attach

import (
	"errors"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/noun/bridge"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/procs"
	"github.com/cni-backstop/backstop/pkg/internal/verb/request"
)

// statusTimeout is short because containerd gives STATUS no deadline, and a
// hung one blocks the whole node.
const statusTimeout = 2 * time.Second

// Status is STATUS: it succeeds when some ADD could be served.
func Status(r *request.Request) error {
	deadline := time.Now().Add(statusTimeout)
	p := provider.DiscoverPatiently(r.Config, r.Call.Dirs(), deadline)
	r.Observe(p)
	switch p.State {
	case provider.Complete:
		r.Serving(state.ViaProvider, p.List.Name, "")
		return forwardStatus(r, p, deadline)
	case provider.Missing:
		if err := Refusal(r); err != nil {
			return cnierr.New(cnierr.NotAvailable, "%w; the bridge is refused: %w", p.Err, err)
		}
		lock, err := r.Store.Lock("status", flock.Now)
		if lock.Unlock(); err != nil && !errors.Is(err, flock.ErrBusy) {
			return cnierr.New(cnierr.NotAvailable, "%w", unrecordedError(err))
		}
		r.Serving(state.ViaFallback, bridge.NetworkName(r.Config.Network), p.Err.Error())
		return nil
	default:
		return cnierr.New(cnierr.NotAvailable, "%w", p.Err)
	}
}

// forwardStatus forwards one STATUS at a time, which bounds a provider that calls back.
func forwardStatus(r *request.Request, p *provider.Provider, deadline time.Time) error {
	if !conflist.AtLeast(p.List.Version, "1.1.0") {
		return nil
	}
	name := "status/" + r.Config.Network
	lock, err := r.Store.Lock(name, flock.Now)
	if err != nil && procs.IsNested() {
		return cnierr.New(cnierr.NotAvailable, "%w", provider.LoopError(p.String()))
	}
	if errors.Is(err, flock.ErrBusy) {
		if lock, err = r.Store.Lock(name, deadline); err != nil {
			return cnierr.New(cnierr.NotAvailable, "%s has not answered an earlier STATUS", p)
		}
	}
	defer lock.Unlock()
	err = r.ProviderFailed(p.List, r.Runner(nil).Each(p.Chain(), r.Call, nil, deadline))
	if err == nil {
		return nil
	}
	if code := cnierr.Wire(err).Code; code == cnierr.NotAvailable || code == cnierr.LimitedConnectivity {
		return err
	}
	return cnierr.New(cnierr.NotAvailable, "%s: %w", p, err)
}
