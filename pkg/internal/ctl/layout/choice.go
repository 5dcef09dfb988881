package layout

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/ctl/probe"
	"github.com/cni-backstop/backstop/pkg/internal/ctl/runtimeconf"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Choice is a conf that the runtime serves pods from.
type Choice struct {
	Path string
	// Works says that it loads, that it is more than loopback, and that its plugins are there.
	Works bool
}

// Chosen returns what the runtime, given these settings, picks from its conf
// folder. It reads with the runtimes' own library, not with Backstop's parser,
// so that the two can be compared. On a running node it may run plugins' VERSION.
func (l *Layout) Chosen(s runtimeconf.Settings) []Choice {
	return l.choose(s, func(string) bool { return false })
}

// ChosenWithoutBackstop is Chosen for the providers' folder, as if Backstop had never come.
func (l *Layout) ChosenWithoutBackstop() []Choice {
	s := l.Runtime.Settings
	if s.ConfDir, s.DefaultNetwork = l.Config.ConfDir, l.Runtime.OthersNetwork; s.DefaultNetwork == l.Config.Network {
		s.DefaultNetwork = ""
	}
	return l.choose(s, func(path string) bool {
		list, err := l.Load(path)
		return filepath.Base(path) == settings.FileName || err == nil && list.Plugins[0].Type == settings.PluginType
	})
}

func (l *Layout) choose(s runtimeconf.Settings, ignore func(path string) bool) (chosen []Choice) {
	for _, path := range l.Root.Glob(filepath.Join(s.ConfDir, "*")) {
		if !conflist.HasConfExtension(path) || ignore(path) {
			continue
		}
		list := l.loadAsRuntime(path)
		if s.DefaultNetwork != "" && (list == nil || cmp.Or(list.Name, filepath.Base(path)) != s.DefaultNetwork) {
			continue
		}
		usable := list != nil && l.hasPlugins(list, s.BinDirs)
		if l.Runtime.SkipsUnusable && !usable {
			continue
		}
		isNetwork := func(p *libcni.PluginConfig) bool { return p.Network.Type != "loopback" }
		if chosen = append(chosen, Choice{path, usable && slices.ContainsFunc(list.Plugins, isNetwork)}); len(chosen) == s.MaxConfNum {
			break
		}
	}
	return chosen
}

func (l *Layout) loadAsRuntime(path string) (list *libcni.NetworkConfigList) {
	data, err := safefile.Read(l.Root.Path(path)) // libcni would block on a FIFO.
	switch {
	case err != nil:
	case filepath.Ext(path) == ".conflist":
		list, err = libcni.NetworkConfFromFile(l.Root.Path(path))
	default:
		var plugin *libcni.PluginConfig
		if plugin, err = libcni.NetworkPluginConfFromBytes(data); err == nil {
			list = &libcni.NetworkConfigList{Name: plugin.Network.Name, CNIVersion: plugin.Network.CNIVersion, Plugins: []*libcni.PluginConfig{plugin}}
		}
	}
	if err != nil || len(list.Plugins) == 0 {
		return nil
	}
	return list
}

// hasPlugins is true in an image, where providers bring theirs later.
func (l *Layout) hasPlugins(list *libcni.NetworkConfigList, dirs []string) bool {
	return l.Root != "" || !slices.ContainsFunc(list.Plugins, func(p *libcni.PluginConfig) bool {
		path, err := invoke.FindInPath(p.Network.Type, dirs)
		if err != nil || !l.Runtime.SkipsUnusable {
			return err != nil
		}
		versions, _ := probe.Versions(path) // One that fails supports none.
		return !slices.Contains(versions, cmp.Or(list.CNIVersion, "0.1.0"))
	})
}
