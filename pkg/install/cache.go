package install

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/rtcache"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
	"github.com/cni-backstop/backstop/pkg/internal/verb/attach"
)

// The runtime's cache says who deletes a pod, and with which result. This file
// moves entries between Backstop and the provider.

func keyOf(e *rtcache.Entry) state.Key {
	return state.Key{ContainerID: e.ContainerID, IfName: e.IfName}
}

// entryOf returns the entry that names Backstop for r, or nil.
func (p *pods) entryOf(r *state.Record) *rtcache.Entry {
	if i := slices.IndexFunc(p.cached, func(e *rtcache.Entry) bool { return keyOf(e) == r.Key }); i >= 0 {
		return p.cached[i]
	}
	return nil
}

// isRuntimes is false for the containers of podman, nerdctl and Nomad, which
// share the cache and find their entries by Backstop's name.
func (p *pods) isRuntimes(args string) bool {
	return p.Runtime.Name != "" && chain.Arg(args, "K8S_POD_NAMESPACE") != ""
}

// providersPath is where the runtime would keep e had it called the provider itself.
func providersPath(e *rtcache.Entry, r *state.Record) string {
	return filepath.Join(filepath.Dir(e.Path), filepath.Base(rtcache.FileName(r.Provider, r.ContainerID, r.IfName)))
}

func writeEntry(path string, e rtcache.Entry) error {
	data, err := json.Marshal(e)
	if err != nil {
		return err
	}
	return safefile.Write(path, data, secretMode)
}

// planHandBack gives the runtime the entries that it would have written had it
// called the provider itself. Some providers clean up from the result in them,
// and CRI-O takes a pod's address from there when it restarts. Backstop then
// forgets the pods that next can delete, and returns the others.
func (p *pods) planHandBack(plan *plan, next successor) (kept []*state.Record) {
	for _, r := range p.onProvider {
		e := p.entryOf(r)
		switch hasResult := r.State == state.Attached && r.Result != nil; {
		case r.Inner: // Its wrapper remembers Backstop, and will call it.
		case e == nil && r.State == state.Attached && next.serves(r) && p.inventory.OlderOn(r.Provider, r.Key) != nil:
			plan.do(Remove, filepath.Join(p.store.Dir, state.RecordsDir, r.FileName()), func() error { return attach.Disown(p.store, r.Key) })
			continue
		case e == nil || !hasResult:
		case p.isRuntimes(r.Args) && next.serves(r):
			plan.do(Update, providersPath(e, r), func() error { return p.handBack(r, e) })
			p.released[e.Path] = true
			continue
		case !p.Runtime.DeletesFromCache && p.inventory.OlderOn(r.Provider, r.Key) == nil: // CRI-O would run DEL for both entries.
			plan.do(Create, providersPath(e, r), func() error { return writeEntry(providersPath(e, r), asProviders(e, r)) })
		}
		kept = append(kept, r)
	}
	return kept
}

func asProviders(e *rtcache.Entry, r *state.Record) rtcache.Entry {
	entry := *e
	entry.NetworkName, entry.Config, entry.Result = r.Provider, r.Conf, r.Result
	return entry
}

func (p *pods) handBack(r *state.Record, e *rtcache.Entry) error {
	if _, err := os.Lstat(e.Path); safefile.IsAbsent(err) {
		return nil // A DEL has got there first.
	}
	path := providersPath(e, r)
	err := writeEntry(path, asProviders(e, r))
	if err == nil && path != e.Path {
		err = safefile.Remove(e.Path)
	}
	if err != nil {
		return err
	}
	return attach.Disown(p.store, r.Key)
}

// planTakeBack removes the second entry of each pod that Backstop did not
// forget. Its DEL works from the record, and would leave that to pass for a live pod.
func (p *pods) planTakeBack(plan *plan) {
	for _, r := range p.onProvider {
		if e := p.entryOf(r); e != nil && providersPath(e, r) != e.Path && p.inventory.OlderOn(r.Provider, r.Key) != nil {
			plan.do(Remove, providersPath(e, r), func() error { return safefile.Remove(providersPath(e, r)) })
		}
	}
}

// planCachePruning removes the entries that a runtime leaves when it deletes a
// pod under another conf.
func (p *pods) planCachePruning(plan *plan) {
	for _, e := range p.cached {
		isLive := slices.ContainsFunc(slices.Concat(p.onBridge, p.onProvider), func(r *state.Record) bool { return r.Key == keyOf(e) })
		if !isLive && !p.Runtime.DeletesFromCache && p.isRuntimes(e.Args()) {
			plan.do(Remove, e.Path, func() error { return safefile.Remove(e.Path) })
			p.released[e.Path] = true
		}
	}
}

// needed counts the pods for which the plugin must stay, once the planned steps are taken.
func (p *pods) needed(kept []*state.Record) int {
	keys := map[state.Key]bool{}
	for _, r := range slices.Concat(kept, p.onBridge) {
		keys[r.Outer()] = true
	}
	for _, e := range p.cached {
		if !p.released[e.Path] {
			keys[keyOf(e)] = true
		}
	}
	return len(keys)
}
