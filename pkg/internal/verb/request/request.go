// Package request is what the verbs share during one call.
package request

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/noun/bridge"
	"github.com/cni-backstop/backstop/pkg/internal/noun/calllog"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/clock"
)

// Request is one call of the plugin, or one pass of backstopctl.
type Request struct {
	Config *settings.Settings
	// Call has binDirs at the end of its CNI_PATH.
	Call chain.Call
	// Prev is the incoming prevResult, if there is one.
	Prev   json.RawMessage
	Stderr io.Writer

	Store *state.Store
	// Memory is the node's, as it was last read or written.
	Memory *state.Memory
	// Log is the call's entry, which the verb fills in.
	Log calllog.Entry
}

// New opens the state of c. It changes nothing.
func New(c *settings.Settings, call chain.Call, stderr io.Writer) *Request {
	s := state.Open(c.StateDir)
	return &Request{Config: c, Call: call.WithDirs(c.BinDirs...), Stderr: stderr, Store: s, Memory: s.Memory()}
}

// Key returns the attachment that the call is about.
func (r *Request) Key() state.Key { return state.KeyOf(r.Call) }

// Warn reports an error, if there is one, that does not fail the call.
func (r *Request) Warn(err error) {
	if err == nil {
		return
	}
	_, _ = fmt.Fprintf(r.Stderr, "backstop: warning: %q\n", err.Error())
	if !strings.Contains(r.Log.Warning, err.Error()) {
		r.Log.Warning = strings.TrimPrefix(r.Log.Warning+"; "+err.Error(), "; ")
	}
}

// Serving notes in the log which network serves the call, and why.
func (r *Request) Serving(via state.Via, network, reason string) {
	r.Log.Via, r.Log.Network, r.Log.Reason = string(via), network, reason
}

// ProviderFailed returns an error of list's plugins, and notes it in the log
// without anything that it quotes from the conf.
func (r *Request) ProviderFailed(list *conflist.List, err error) error {
	if err != nil {
		r.Log.Error = list.Redact(err.Error())
	}
	return err
}

// Runner returns a runner that notes its plugins in rec, which may be nil.
func (r *Request) Runner(rec *state.Record) *chain.Runner {
	runner := &chain.Runner{Stderr: r.Stderr}
	if rec != nil {
		runner.Started = r.Store.Tracker(rec)
	}
	return runner
}

// Bridge returns the fallback of the request's network.
func (r *Request) Bridge() bridge.Bridge {
	return bridge.Bridge{Store: r.Store, Network: r.Config.Network, Settings: r.Config.Fallback, Path: chain.Getenv(r.Call.Env, "PATH")}
}

// BridgeOf returns the fallback that rec is on, whatever today's conf says.
func (r *Request) BridgeOf(rec *state.Record) bridge.Bridge {
	b := r.Bridge()
	b.Network, b.Settings.Bridge = rec.Network, rec.Bridge
	return b
}

// Remember changes the node's memory, and warns if that cannot be saved.
func (r *Request) Remember(change func(*state.Memory)) {
	var err error
	r.Memory, err = r.Store.Remember(change)
	r.Warn(err)
}

// History returns what is remembered of the network's provider.
func (r *Request) History() state.NetworkMemory { return r.Memory.Networks[r.Config.Network] }

// RememberProvider changes the History. It writes only if that changes it.
func (r *Request) RememberProvider(change func(*state.NetworkMemory)) {
	history := r.History()
	if change(&history); history == r.History() {
		return
	}
	r.Remember(func(m *state.Memory) {
		history := m.Networks[r.Config.Network]
		change(&history)
		m.Networks[r.Config.Network] = history
	})
}

// Observe starts the clock of an absence when p is first seen missing in a
// boot, and stops it when p is seen again.
func (r *Request) Observe(p *provider.Provider) {
	r.RememberProvider(func(h *state.NetworkMemory) {
		switch {
		case p.State != provider.Missing:
			h.MissingSince = clock.Stamp{}
		case h.MissingSince == clock.Stamp{} || r.Store.Clock.IsEarlier(h.MissingSince.Boot):
			h.MissingSince = r.Store.Clock.Now()
		}
	})
}

// RetireBridge removes the bridge once no pod needs it and a provider is serving.
func (r *Request) RetireBridge() {
	isUp := false
	for _, b := range r.Memory.Bridges {
		isUp = isUp || b.Up && b.Network == r.Config.Network
	}
	if isUp && !r.History().LastAddFailed && provider.Discover(r.Config, r.Call.Dirs()).State == provider.Complete {
		r.Warn(r.Bridge().RemoveIfIdle(r.Memory))
	}
}
