package retain

import (
	"fmt"
	"hash/fnv"
	"os"
	"slices"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Set is the binaries that one chain's DEL may need.
type Set struct {
	// ID changes whenever one of the files does. It is empty for an empty set.
	ID       string
	binaries []provider.Binary
}

// SetOf returns the binaries of p's chain and of the plugins that those call.
// It reads no more than their headers.
func SetOf(p *provider.Provider, dirs []string) Set {
	var set Set
	sum := fnv.New128a()
	for _, name := range needed(p.List) {
		binary, err := find(name, p.Binaries, dirs)
		if err != nil { // Not every "type" in a conf is a binary.
			continue
		}
		set.binaries = append(set.binaries, binary)
		_, _ = fmt.Fprintln(sum, name, safefile.VersionOf(binary.Info))
	}
	if len(set.binaries) > 0 {
		set.ID = fmt.Sprintf("%x", sum.Sum(nil))
	}
	return set
}

// needed names the binaries that list may run.
func needed(list *conflist.List) []string {
	const most = 2 * conflist.MaxPlugins
	named := slices.DeleteFunc(list.Strings("type"), func(name string) bool {
		return !conflist.IsBinaryName(name) || name[0] == '.'
	})
	names := named[:min(len(named), most)]
	// flannel calls these two without naming them, and so may any plugin that
	// names no IPAM.
	if slices.Contains(names, "flannel") || len(list.Plugins) > 0 && list.Plugins[0].Keys.Get("ipam") == nil && !isChainedOnly(list) {
		names = append(names, "bridge", "host-local")
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func isChainedOnly(list *conflist.List) bool {
	return list.Plugins[0].Type == "portmap" || list.Plugins[0].Type == "bandwidth"
}

// IsCurrent reports whether no binary has changed since SetOf looked at it.
func (set Set) IsCurrent() bool {
	return !slices.ContainsFunc(set.binaries, func(b provider.Binary) bool { return !hasVersion(b.Path, safefile.VersionOf(b.Info)) })
}

func hasVersion(path string, version safefile.Version) bool {
	info, err := os.Stat(path)
	return err == nil && safefile.VersionOf(info) == version
}

func find(name string, known []provider.Binary, dirs []string) (provider.Binary, error) {
	if i := slices.IndexFunc(known, func(b provider.Binary) bool { return b.Name == name }); i >= 0 {
		return known[i], nil
	}
	return provider.FindBinary(name, dirs)
}
