package install

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/cni/rtcache"
	"github.com/cni-backstop/backstop/pkg/internal/ctl/layout"
	"github.com/cni-backstop/backstop/pkg/internal/judge/inventory"
	"github.com/cni-backstop/backstop/pkg/internal/judge/policy"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/podns"
)

// pods is what Backstop still answers for.
type pods struct {
	*layout.Layout
	stateDir  string
	store     *state.Store
	inventory *inventory.Inventory
	// cached has the entries of the runtime's cache that name Backstop.
	cached []*rtcache.Entry

	onBridge, onProvider []*state.Record
	// gone has the attachments whose interface no longer exists.
	gone  []state.Key
	debts int
}

// readPods returns a usable value even with an error. While Backstop is inPath
// it sees every DEL, so a provider's pod that has lost only its interface awaits one.
func readPods(l *layout.Layout, inPath bool) (*pods, error) {
	p := &pods{Layout: l, stateDir: l.Config.StateDir}
	paths, cacheErr := rtcache.Paths(l.Root.Path(rtcache.Dir), l.Root.Path(rtcache.DockerDir))
	for _, path := range paths {
		if entry, _ := rtcache.Load(path); entry != nil { // The inventory tells of one that cannot be read.
			if c, _ := settings.FromList(entry.List); c != nil {
				if p.cached = append(p.cached, entry); !l.Installed {
					p.stateDir = c.StateDir // With the conf gone, only the cache knows it.
				}
			}
		}
	}
	p.store = state.Open(l.Root.Path(p.stateDir))
	p.inventory = inventory.New(l.Config, p.store)
	p.inventory.CacheDirs = []string{l.Root.Path(rtcache.Dir), l.Root.Path(rtcache.DockerDir)}
	all, err := p.inventory.All()
	debts, debtsErr := p.store.DebtPaths()
	all = slices.DeleteFunc(slices.Clone(all), func(a *inventory.Attachment) bool { return !a.IsRecorded && a.RecordErr == nil })
	if p.debts, err = len(debts), cmp.Or(err, debtsErr, cacheErr); err == nil && (len(all) > 0 || len(p.store.History().Bridges) > 0) {
		err = p.store.VerifyHost()
	}
	if err != nil {
		return p, fmt.Errorf("cannot tell which pods are live: %w", err)
	}
	for _, a := range all {
		switch {
		case errors.Is(a.RecordErr, state.ErrNewer):
			return p, fmt.Errorf("%w: use that release's backstopctl", a.RecordErr)
		case a.RecordErr == nil:
			p.sort(a, inPath)
		case !errors.Is(a.RecordErr, state.ErrDamaged):
			return p, fmt.Errorf("cannot tell which pods are live: %w", a.RecordErr)
		}
	}
	return p, nil
}

func (p *pods) sort(a *inventory.Attachment, inPath bool) {
	r := a.Record
	hasLink := policy.AnswerOf(podns.HasLink(r.NetNS, r.IfName)) != policy.No
	switch {
	case p.Installed && r.Via == state.ViaProvider && (!p.store.IsOfThisBoot(r) || a.Life == inventory.Owed):
		p.debts++
	case inPath && r.Via == state.ViaProvider && !podns.IsGone(r.NetNS):
		p.onProvider = append(p.onProvider, r)
	case !p.store.IsOfThisBoot(r) || !hasLink:
		p.gone = append(p.gone, r.Key)
	case r.Via == state.ViaFallback:
		p.onBridge = append(p.onBridge, r)
	default:
		p.onProvider = append(p.onProvider, r)
	}
}

func (p *pods) objections() (objections []string) {
	if len(p.onBridge) > 0 {
		names := make([]string, len(p.onBridge))
		for i, r := range p.onBridge {
			names[i] = podName(r)
		}
		objections = append(objections, "On the fallback bridge: "+listPods(names)+". Delete them, or run 'backstopctl handover'.")
	}
	if p.debts > 0 {
		objections = append(objections, "Still owed: "+count(p.debts, "debt")+". Run 'backstopctl reconcile', or see 'backstopctl debts'.")
	}
	return objections
}

func podName(r *state.Record) string { return cmp.Or(r.Pod(), r.ContainerID) }

func listPods(names []string) string {
	const most = 5
	slices.Sort(names)
	shown := strings.Join(names[:min(len(names), most)], ", ")
	if len(names) > most {
		shown += ", ..."
	}
	return count(len(names), "pod") + " (" + shown + ")"
}

// planHandBack gives the runtime the cache entries that it would have written
// had it called the provider itself. Some providers clean up from the result in them.
func (p *pods) planHandBack(plan *plan) {
	if p.Runtime.Name == CRIO {
		return // It would run DEL for both entries.
	}
	for _, r := range p.onProvider {
		i := slices.IndexFunc(p.cached, func(e *rtcache.Entry) bool { return keyOf(e) == r.Key })
		if i < 0 || r.Result == nil {
			continue
		}
		entry := *p.cached[i]
		entry.NetworkName, entry.Config, entry.Result = r.Provider, r.Conf, r.Result
		data, _ := json.Marshal(entry) // Every part of it was parsed from JSON.
		plan.put(handedBack(r), text(data), secretMode, nil)
	}
}

// planTakeBack undoes planHandBack when Backstop returns. Its DEL works from its
// record, and would leave those entries to pass for live pods.
func (p *pods) planTakeBack(plan *plan) {
	for _, r := range p.onProvider {
		if r.Provider != r.Network {
			plan.remove(handedBack(r))
		}
	}
}

func handedBack(r *state.Record) string {
	return filepath.Join(rtcache.Dir, filepath.Base(rtcache.FileName(r.Provider, r.ContainerID, r.IfName)))
}

func keyOf(e *rtcache.Entry) state.Key {
	return state.Key{ContainerID: e.ContainerID, IfName: e.IfName}
}

// planCachePruning removes the entries that containerd leaves when it deletes a
// pod under another conf, and returns how many others name Backstop.
func (p *pods) planCachePruning(plan *plan) (remaining int) {
	for _, entry := range p.cached {
		if p.Runtime.Name == Containerd && slices.Contains(p.gone, keyOf(entry)) {
			plan.remove(filepath.Join(rtcache.Dir, filepath.Base(entry.Path)))
		} else {
			remaining++
		}
	}
	return remaining
}
