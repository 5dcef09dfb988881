package attach

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/netip"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/noun/bridge"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/verb/teardown"
)

func (a *adding) viaBridge(missing *provider.Provider) (json.RawMessage, error) {
	extras, err := a.admit(missing)
	if err != nil {
		return nil, a.refuse(err)
	}
	rec := a.Store.NewRecord(a.Config.Network, a.Call)
	rec.Via, rec.Provider, rec.Bridge = state.ViaFallback, bridge.NetworkName(a.Config.Network), a.Config.Fallback.Bridge
	a.Serving(rec.Via, rec.Provider, missing.Err.Error())
	in := a.begin(rec, extras)
	defer rec.Close()
	if in.writeErr != nil {
		return nil, a.refuse(unrecordedError(in.writeErr))
	}

	progress, err := a.connect(rec, missing, extras)
	var answer json.RawMessage
	if err == nil {
		answer, err = progress.Result.ForRuntime(a.Config.Version)
	}
	a.wait(in)
	if err == nil {
		if writeErr := cmp.Or(in.writeErr, rec.Note(state.Change{State: state.Attached, Result: progress.Result.JSON})); writeErr != nil {
			err = unrecordedError(writeErr)
		}
	}
	if err != nil {
		teardown.RollBack(a.Request, rec, progress, a.rollbackDeadline())
		return nil, err
	}
	return answer, nil
}

func unrecordedError(err error) error {
	return cnierr.New(cnierr.IO, `the provider is missing, and the bridge serves no pod that it cannot record: make "stateDir" writable: %w`, err)
}

// admit decides whether the pod may use the bridge, and returns the plugins
// that it needs beside it, if any.
func (a *adding) admit(missing *provider.Provider) (*provider.Provider, error) {
	facts := survey(a.Request)
	a.RememberProvider(func(h *state.NetworkMemory) { h.Served = h.Served || facts.served })
	f := a.Config.Fallback
	if err := cmp.Or(refuseAll(f, facts), refusePod(f, chain.Pod(a.Call.Args))); err != nil {
		return nil, cnierr.New(cnierr.TryAgain, "%w; the bridge is refused: %w", missing.Err, err)
	}
	if a.hadLink {
		return nil, a.linkExistsError()
	}
	list := bridge.Extras(a.Config.Network, a.Call.RuntimeConfig)
	if list == nil {
		return nil, nil
	}
	extras := provider.Recorded(list, a.Call.Dirs())
	var absent *provider.MissingError
	if errors.As(extras.Err, &absent) {
		return nil, cnierr.New(cnierr.TryAgain, `%w; on the bridge this pod's host ports or bandwidth limits need a reference plugin, `+
			`but %w: install it, or add its folder to "binDirs"`, missing.Err, absent)
	}
	return extras, nil
}

// connect returns the bridge's own result, which the extras only pass on.
func (a *adding) connect(rec *state.Record, missing, extras *provider.Provider) (chain.Progress, error) {
	b, typed := a.Bridge(), a.prev.Current()
	b.Avoid = podCIDRs(missing.List, a.Call.RuntimeConfig)
	if err := b.Attach(rec.Key, a.Call.NetNS, typed, a.deadline); err != nil {
		return chain.Progress{}, err
	}
	result, err := chain.NewResult(typed)
	if err != nil || extras == nil {
		return chain.Progress{Result: result}, err
	}
	progress, err := a.Runner(rec).Add(extras.Chain(), a.Call, result, a.deadline)
	return chain.Progress{Ran: progress.Ran, Result: result}, err
}

// podCIDRs returns the node's pod CIDRs, as far as the missing provider's conf
// or the runtime tells them.
func podCIDRs(list *conflist.List, runtimeConfig conflist.Object) []netip.Prefix {
	told := conflist.List{Plugins: []conflist.Plugin{{Keys: conflist.Object{"ipRanges": runtimeConfig["ipRanges"]}}}}
	if list != nil {
		told.Plugins = append(told.Plugins, list.Plugins...)
	}
	var cidrs []netip.Prefix
	for _, text := range told.Strings("subnet") {
		if cidr, err := netip.ParsePrefix(text); err == nil {
			cidrs = append(cidrs, cidr.Masked())
		}
	}
	return cidrs
}
