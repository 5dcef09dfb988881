package profile

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
)

func isMultus(plugin conflist.Plugin) bool {
	return plugin.Type == "multus" || plugin.Type == "multus-shim"
}

// through returns the profile of Multus, p, in front of its delegates.
func (p Profile) through(delegates []*conflist.List) Profile {
	var inner Profile
	for i, list := range delegates {
		delegate := ofChain(list, "", false)
		if i == 0 {
			p.freed = delegate.freed
		}
		inner.join(delegate)
		for _, plugin := range list.Plugins {
			inner.Calls = append(append(inner.Calls, plugin.Type), helpers(plugin)...)
		}
	}
	inner.Calls = slices.DeleteFunc(inner.Calls, func(name string) bool { return !conflist.IsBinaryName(name) || name[0] == '.' })
	p.join(inner)
	// A failure does not last: thick Multus hides it, and thin Multus forgets the pod.
	p.LateDel = min(p.LateDel, FreesNothing)
	if inner.Name != "" {
		p.Name = inner.Name + " through " + p.Name
	}
	return p
}

// delegatesOf returns the chains that Multus gives every pod, as far as they
// can be read.
func delegatesOf(outer *conflist.List, multus conflist.Plugin, confDir string) []*conflist.List {
	if network := text(multus.Keys, "clusterNetwork"); network != "" {
		return clusterNetwork(network, confDir)
	}
	var confs []json.RawMessage
	_ = multus.Keys.Decode("delegates", "a list", &confs)
	var lists []*conflist.List
	for _, conf := range confs[:min(len(confs), conflist.MaxPlugins)] {
		if list, err := conflist.Parse(conf, conflist.Defaults{Name: outer.Name, Version: outer.Version}); err == nil && isDelegate(list) {
			lists = append(lists, list)
		}
	}
	return lists
}

// clusterNetwork finds a conf by its network's name or by its path. Thick
// Multus gives the path inside its container, so only the last element counts.
func clusterNetwork(network, confDir string) []*conflist.List {
	if confDir == "" {
		return nil
	}
	byPath := strings.Contains(network, "/")
	paths := []string{filepath.Join(confDir, filepath.Base(network))}
	if !byPath {
		paths, _ = conflist.Files(confDir)
	}
	for _, path := range paths {
		if list, err := conflist.Load(path); err == nil && (byPath || list.Name == network) && isDelegate(list) {
			return []*conflist.List{list}
		}
	}
	return nil
}

// isDelegate is false for a chain that leads back to where the call came from.
func isDelegate(list *conflist.List) bool {
	return !slices.ContainsFunc(list.Plugins, func(p conflist.Plugin) bool { return p.Type == "backstop" || isMultus(p) })
}
