// Package profile says what is known of a provider from its conf alone: how to
// tell that it is ready, and what its DEL does. The facts are in table.go.
package profile

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
)

// LateDel is what a DEL does when CNI_NETNS is empty. A later value is worse.
type LateDel int

const (
	// Frees releases the pod's state.
	Frees LateDel = iota
	// FreesNothing succeeds, and leaves the state.
	FreesNothing
	// FailsForEver leaves the state, and no retry changes that.
	FailsForEver
)

// Profile is what holds for a whole chain. Where its plugins differ, it has
// the more careful value.
type Profile struct {
	// Name is empty if no plugin of the chain is a known provider.
	Name string
	// Calls are binaries that the chain may run without naming them as "type".
	// It need not run them all, so the absence of one proves nothing.
	Calls []string
	// ByPodName is set if DEL may touch state filed under the pod's name, so
	// that a late one must not run while a pod of that name lives.
	ByPodName bool
	LateDel   LateDel
	// FreshNamespace is set if a late DEL that is given a new, empty network
	// namespace frees what it would otherwise leave.
	FreshNamespace bool
	// NoPrevResult is set if a late DEL must go without prevResult: it would
	// act on the addresses there, which another pod may have by now.
	NoPrevResult bool
	// SwallowsErrors is set if DEL succeeds while the agent is down, so that
	// success counts only while the sign is there.
	SwallowsErrors bool
	// DelTime is how long one plugin's DEL may need to succeed, if unusually long.
	DelTime time.Duration
	// CacheDir, if set, has a file named after each container, without which
	// DEL frees nothing, and which even a failed DEL deletes. While that file
	// is there, CachedLateDel holds instead of LateDel.
	CacheDir      string
	CachedLateDel LateDel

	signs []sign
	freed string
}

// Of returns the profile of list, which may be nil. confDir is where to look
// for a conf that list refers to.
func Of(list *conflist.List, confDir string) Profile {
	p := ofChain(list, confDir, true)
	p.FreshNamespace = p.FreshNamespace && p.LateDel != Frees
	slices.Sort(p.Calls)
	p.Calls = slices.Compact(p.Calls)
	return p
}

// HasFreed reports whether a late DEL gives this error only after it has freed
// everything.
func (p Profile) HasFreed(message string) bool {
	// Multus joins the errors of its delegates, and each must be of that kind.
	for part := range strings.SplitSeq(message, " / ") {
		if !strings.Contains(part, p.freed) {
			return false
		}
	}
	return p.freed != ""
}

func ofChain(list *conflist.List, confDir string, outermost bool) Profile {
	if list == nil || len(list.Plugins) == 0 {
		return Profile{ByPodName: true}
	}
	p := Profile{FreshNamespace: true}
	for i, plugin := range list.Plugins {
		link := ofPlugin(list.Name, plugin, i == 0)
		if outermost && isMultus(plugin) {
			link = link.through(delegatesOf(list, plugin, confDir))
		}
		// DEL runs from the last plugin to the first, and stops at an error.
		if i == 0 {
			p.freed = link.freed
		}
		p.join(link)
	}
	return p
}

func ofPlugin(network string, plugin conflist.Plugin, first bool) Profile {
	p := Profile{FreshNamespace: true}
	i := slices.IndexFunc(table, func(r row) bool { return r.matches(network, plugin) })
	switch {
	case i >= 0:
		p = table[i].Profile
		p.Calls = slices.Clone(p.Calls)
		p.signs = table[i].signsIn(plugin.Keys)
		p.freed = table[i].freedAfter
		if p.CacheDir != "" {
			p.CacheDir = absolute(cmp.Or(text(plugin.Keys, "cniDir"), p.CacheDir))
		}
	case !slices.Contains(byContainerID, plugin.Type):
		p = Profile{ByPodName: true}
		// Like flannel, it may have bridge and host-local do its work.
		if first && plugin.Keys.Get("ipam") == nil {
			p.Calls = []string{"bridge", "host-local"}
		}
	}
	for _, helper := range helpers(plugin) {
		if !slices.Contains(byContainerID, helper) {
			p.join(Profile{ByPodName: true})
		}
	}
	return p
}

// helpers returns the plugins that plugin's conf tells it to call.
func helpers(plugin conflist.Plugin) []string {
	delegate := section(plugin.Keys, "delegate")
	types := []string{text(section(plugin.Keys, "ipam"), "type"), text(delegate, "type"), text(section(delegate, "ipam"), "type")}
	return slices.DeleteFunc(types, func(name string) bool { return name == "" })
}

// join takes the more careful of each value.
func (p *Profile) join(other Profile) {
	p.Name = cmp.Or(p.Name, other.Name)
	p.Calls = append(p.Calls, other.Calls...)
	p.ByPodName = p.ByPodName || other.ByPodName
	p.CachedLateDel = max(p.withCache(), other.withCache())
	p.CacheDir = cmp.Or(p.CacheDir, other.CacheDir)
	p.LateDel = max(p.LateDel, other.LateDel)
	p.FreshNamespace = p.FreshNamespace && other.FreshNamespace
	p.NoPrevResult = p.NoPrevResult || other.NoPrevResult
	p.SwallowsErrors = p.SwallowsErrors || other.SwallowsErrors
	p.DelTime = max(p.DelTime, other.DelTime)
	p.signs = append(p.signs, other.signs...)
}

func (p Profile) withCache() LateDel {
	if p.CacheDir != "" {
		return p.CachedLateDel
	}
	return p.LateDel
}

// text and section take a value of the wrong type as absent: refusing it is
// the provider's job.
func text(keys conflist.Object, key string) (value string) {
	_ = keys.String(key, &value)
	return value
}

func section(keys conflist.Object, key string) (value conflist.Object) {
	_ = keys.Decode(key, "an object", &value)
	return value
}
