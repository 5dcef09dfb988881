package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/rtcache"
	"github.com/cni-backstop/backstop/pkg/internal/judge/policy"
	"github.com/cni-backstop/backstop/pkg/internal/noun/bridge"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
)

// fromCacheFile judges an attachment by the runtime's entry alone.
func (inv *Inventory) fromCacheFile(path string) *Attachment {
	entry, err := rtcache.Load(path)
	if err != nil {
		var key state.Key
		name, isOurs := strings.CutPrefix(filepath.Base(path), inv.settings.Network+"-")
		if at := strings.LastIndexByte(name, '-'); isOurs && at > 0 {
			key = state.Key{ContainerID: name[:at], IfName: name[at+1:]}
		}
		return inv.unreadable(path, key, errors.Is(err, rtcache.ErrDamaged), err)
	}
	if entry == nil || provider.IsLoopbackOnly(entry.List) {
		return nil
	}
	result := entry.ParsedResult()
	// Old runtimes do not cache the namespace, but most results name it.
	rec := inv.store.NewRecord(inv.settings.Network, chain.Call{
		ContainerID: entry.ContainerID, IfName: entry.IfName, Args: entry.Args(), NetNS: cmp.Or(entry.NetNS, result.Namespace(entry.IfName)),
	})
	rec.State, rec.Via, rec.HadNetNS = state.Attached, state.ViaProvider, true
	if result != nil {
		rec.Result = result.JSON
	}
	a := &Attachment{Record: rec}
	a.Life, a.Why = askKernel(rec, func() bool { return false })
	switch {
	case !provider.CallsBackstop(inv.settings, entry.List):
		rec.Provider, rec.Conf, rec.RuntimeConfig, rec.CacheEntry = entry.List.Name, entry.List.JSON(), entry.CapabilityArgs, path
	case inv.hasEnded(rec.Key): // The runtime removes its entry only after DEL has returned.
		a.Life = Dead
	case bridge.Gave(result, rec.Key):
		rec.Via, rec.Provider = state.ViaFallback, bridge.NetworkName(entry.NetworkName)
	}
	return a
}

// Older returns the attachment that a provider made for key without Backstop,
// or nil, and the paths of key's entries that are damaged.
func (inv *Inventory) Older(key state.Key) (older *Attachment, damaged []string) {
	paths, _ := rtcache.Paths(inv.CacheDirs...) // An entry that is not seen stays, for a later pass.
	for _, path := range paths {
		if !strings.HasSuffix(path, rtcache.FileName("", key.ContainerID, key.IfName)) {
			continue
		}
		if _, err := rtcache.Load(path); errors.Is(err, rtcache.ErrDamaged) {
			damaged = append(damaged, path)
		}
		older = cmp.Or(older, inv.olderAt(path, key))
	}
	return older, damaged
}

// OlderOn is Older for one provider. It lists nothing.
func (inv *Inventory) OlderOn(network string, key state.Key) (older *Attachment) {
	for _, dir := range inv.CacheDirs {
		older = cmp.Or(older, inv.olderAt(filepath.Join(dir, rtcache.FileName(network, key.ContainerID, key.IfName)), key))
	}
	return older
}

func (inv *Inventory) olderAt(path string, key state.Key) *Attachment {
	if a := inv.fromCacheFile(path); a != nil && a.IsOlder() && a.Key == key { // Names may hold the separator.
		return a
	}
	return nil
}

// IsPod passes over the containers of podman, nerdctl and Nomad, which share the runtime's cache.
func (a *Attachment) IsPod() bool { return chain.Arg(a.Args, "K8S_POD_NAMESPACE") != "" }

// Absence gathers what decides whether the bridge may serve. deadCache is worth
// keeping in the provider's history: it spares later calls a long read.
func (inv *Inventory) Absence() (a policy.Absence, deadCache string) {
	history, c := inv.store.History(), inv.store.Clock
	known := history.Networks[inv.settings.Network]
	doubt := history.Err
	if history.WasDamaged {
		doubt = errors.New("node.json in stateDir was damaged; if none has, remove that file")
	}
	a = policy.Absence{Served: policy.AnswerOf(known.Served, doubt), Rebooted: known.ServedBoot != "" && known.ServedBoot != c.Boot, Doubt: fmt.Sprint(doubt)}
	if since := known.MissingSince; since.Uptime != 0 && since.Boot == c.Boot {
		a.Duration = c.Since(since)
	}
	withPods := a
	withPods.Pods = policy.Yes
	if f := inv.settings.Fallback; policy.RefuseAll(f, a) != nil || policy.RefuseAll(f, withPods) == nil {
		return a, known.DeadCache // Pods would not change the outcome.
	}
	deadCache = inv.findProviderPods(&a, known.DeadCache)
	return a, deadCache
}

func (inv *Inventory) findProviderPods(a *policy.Absence, deadCache string) string {
	entries, cacheErr := rtcache.Paths(inv.CacheDirs...)
	records, err := inv.store.RecordPaths()
	if err = cmp.Or(err, cacheErr); err != nil {
		a.Pods, a.Doubt = policy.Unknown, err.Error()
	}
	isRecorded := map[string]bool{}
	for _, path := range records {
		key := state.KeyOfFile(path)
		isRecorded[rtcache.FileName(inv.settings.Network, key.ContainerID, key.IfName)] = true
	}
	search := func(paths []string, from func(string) *Attachment) {
		for i := 0; i < len(paths) && a.Pods != policy.Yes; i++ {
			if found := from(paths[i]); found != nil && inv.mayBeProviderPod(found) && found.MayLive() > a.Pods {
				a.Pods, a.Doubt = found.MayLive(), found.Why
			}
		}
	}
	if a.Served != policy.No {
		search(records, inv.fromRecordFile)
	}
	const fewEntries = 16
	entries = slices.DeleteFunc(entries, func(path string) bool { return isRecorded[filepath.Base(path)] })
	sum := fnv.New128a()
	_, _ = fmt.Fprint(sum, entries)
	now := fmt.Sprintf("%x", sum.Sum(nil))
	if now != deadCache {
		search(entries, inv.fromCacheFile)
	}
	if a.Pods == policy.No && len(entries) > fewEntries {
		return now
	}
	return deadCache
}

func (inv *Inventory) mayBeProviderPod(a *Attachment) bool {
	isOurs := a.IsRecorded && a.Network == inv.settings.Network || !a.IsRecorded && a.IsPod()
	return a.State == "" || a.State == state.Attached && a.Via == state.ViaProvider && isOurs
}
