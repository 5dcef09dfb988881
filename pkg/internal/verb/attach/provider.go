package attach

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/verb/teardown"
)

func (a *adding) viaProvider(p *provider.Provider) (json.RawMessage, error) {
	a.Serving(state.ViaProvider, p.List.Name, "the provider is complete")
	rec := a.Store.NewRecord(a.Config.Network, a.Call)
	rec.Via, rec.Provider = state.ViaProvider, p.List.Name
	in := a.begin(rec, p)
	defer rec.Close()
	if err := teardown.BeforeAdd(a.Request, rec, time.Now().Add(a.debtTime)); err != nil {
		a.wait(in)
		a.Warn(teardown.Discard(a.Store, rec))
		return nil, a.refuse(err)
	}

	progress, err := a.Runner(rec).Add(p.Chain(), a.Call, a.prev, a.deadline)
	var answer json.RawMessage
	if err == nil {
		answer, err = progress.Result.ForRuntime(a.Config.Version)
	}
	a.wait(in)
	a.RememberProvider(func(h *state.NetworkMemory) {
		if h.LastAddFailed = err != nil; err == nil {
			h.Served, h.ServedBoot = true, a.Store.Clock.Boot
		}
	})
	if err != nil {
		return nil, a.providerFailed(p, rec, progress, err)
	}
	if noteErr := rec.Note(state.Change{State: state.Attached, Result: progress.Result.JSON}); in.writeErr != nil || noteErr != nil {
		a.Warn(fmt.Errorf("the pod is attached, but its teardown is unprotected: cannot write its record: %w", errors.Join(in.writeErr, noteErr)))
	}
	a.RetireBridge()
	return answer, nil
}

func (a *adding) providerFailed(p *provider.Provider, rec *state.Record, progress chain.Progress, err error) error {
	if onDisk := rec.Reload(); onDisk != nil && onDisk.Looped {
		err = provider.LoopError(p.String())
	} else if placeholder := p.List.Placeholder(); placeholder != "" {
		err = fmt.Errorf("%w (%s holds the unfilled placeholder %s)", err, p, placeholder)
	}
	if a.hadLink && a.prev == nil {
		// The interface is another attachment's, and a DEL would take it.
		a.Warn(teardown.Discard(a.Store, rec))
	} else {
		teardown.RollBack(a.Request, rec, progress, a.rollbackDeadline())
	}
	return a.ProviderFailed(p.List, err)
}
