// Package layout finds where Backstop is installed on a node, or would be.
package layout

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/ctl/rootfs"
	"github.com/cni-backstop/backstop/pkg/internal/ctl/runtimeconf"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// PrivateDir is the usual folder of the private layout. A runtime that reads
// it gets that layout unasked.
const PrivateDir = "/etc/cni/backstop.d"

// parkedDir lies in the folder of Backstop's conf, and holds that while Backstop is
// disabled. Runtimes do not look into it, and the file keeps its extension.
const parkedDir = "backstop.disabled"

// CiliumSuffix is what Cilium's exclusive mode appends to every other conf's name.
const CiliumSuffix = ".cilium_bak"

// backstopEntry finds Backstop in a template, which is not JSON yet.
var backstopEntry = regexp.MustCompile(`"type"\s*:\s*"backstop"`)

// Hints mirrors install.Hints, which documents it.
type Hints struct {
	Root           string
	Distro         string
	Runtime        string
	RuntimeConfig  string
	BinDir         string
	ConfDir        string
	RuntimeConfDir string
}

// Layout holds the node's own paths. Root maps them to this machine.
type Layout struct {
	Root    rootfs.Root
	Runtime runtimeconf.Runtime
	// RuntimeErr says why the runtime's configuration could not be read whole.
	RuntimeErr error

	// Conflist is Backstop's conf, whether or not it is Installed. While
	// Backstop is Disabled it is the ParkedConf.
	Conflist            string
	Installed, Disabled bool
	// Config is never nil. What is absent or wrong in the conf has its default.
	Config *settings.Settings
	// BinDirs is the runtime's search path, and Plugin is Backstop's place in it.
	BinDirs []string
	Plugin  string
}

// Find asks the runtime for its settings, and reads Backstop's conf. It changes nothing.
func Find(h Hints) (*Layout, error) {
	l := &Layout{Root: rootfs.Root(h.Root), Config: settings.Default()}
	l.Runtime, l.RuntimeErr = runtimeconf.Detect(runtimeconf.Query{
		Root: l.Root, Distro: h.Distro, Runtime: h.Runtime, Config: h.RuntimeConfig,
	})
	if l.Runtime.ConfDir == "" {
		return nil, l.RuntimeErr
	}
	l.findConf(h)
	l.findPlugin(h.BinDir)
	return l, nil
}

// RuntimeConfDir is the folder in which the runtime is to find Backstop's conf.
func (l *Layout) RuntimeConfDir() string {
	if l.Disabled {
		return filepath.Dir(filepath.Dir(l.Conflist))
	}
	return filepath.Dir(l.Conflist)
}

// ActiveConf is where Backstop's conf lies while it is enabled.
func (l *Layout) ActiveConf() string {
	if l.Disabled {
		return filepath.Join(l.RuntimeConfDir(), settings.FileName)
	}
	return l.Conflist
}

// ParkedConf is where it lies while it is disabled.
func (l *Layout) ParkedConf() string { return parkedIn(l.RuntimeConfDir()) }

func parkedIn(dir string) string { return filepath.Join(dir, parkedDir, settings.FileName) }

// Reads reports whether a runtime with these settings reads the folder of Backstop's conf.
func (l *Layout) Reads(s runtimeconf.Settings) bool {
	return l.Root.Same(s.ConfDir, l.RuntimeConfDir())
}

// IsPrivate reports whether providers write to another folder than Backstop's.
func (l *Layout) IsPrivate() bool { return !l.Root.Same(l.RuntimeConfDir(), l.Config.ConfDir) }

// SearchDirs lists where Backstop looks for a provider's binaries.
func (l *Layout) SearchDirs() []string { return slices.Concat(l.BinDirs, l.Config.BinDirs) }

func (l *Layout) findConf(h Hints) {
	ownDir, providerDir := h.RuntimeConfDir, cmp.Or(h.ConfDir, l.Runtime.ConfDir)
	if ownDir == "" && l.Runtime.ConfDir == PrivateDir {
		ownDir = PrivateDir
	}
	// A runtime that is about to read it must find a conf there. One that is
	// installed where it reads now is still the one that serves.
	if ownDir == "" && l.Runtime.Next.ConfDir == PrivateDir && l.OwnConf(providerDir) == "" {
		ownDir = PrivateDir
	}
	if h.ConfDir == "" && providerDir == ownDir {
		providerDir = l.Runtime.UsualConfDir()
	}
	first := cmp.Or(ownDir, providerDir)
	if l.adopt(first, "") {
		if h.ConfDir != "" && h.ConfDir != first {
			l.Config.ConfDir = h.ConfDir
		}
		return
	}
	// A private install counts before the runtime is pointed at it, and when
	// the operator names only the providers' folder.
	if ownDir == "" && (l.adopt(l.Runtime.ConfDir, h.ConfDir) || l.adopt(PrivateDir, h.ConfDir)) {
		return
	}
	l.Conflist, l.Config.ConfDir = filepath.Join(first, settings.FileName), providerDir
}

// adopt takes Backstop's conf in dir as the installed one, unless it serves
// another folder than providerDir.
func (l *Layout) adopt(dir, providerDir string) bool {
	path := l.OwnConf(dir)
	if path == "" {
		return false
	}
	c := l.ReadConfig(path)
	if c == nil {
		c = settings.Default()
		if dir != PrivateDir {
			c.ConfDir = dir
		}
	}
	if providerDir != "" && !l.Root.Same(c.ConfDir, providerDir) {
		return false
	}
	l.Conflist, l.Config, l.Installed, l.Disabled = path, c, true, path == parkedIn(dir)
	return true
}

// OwnConf returns Backstop's conf in dir, or "". A rendered conf_template and
// a Nomad network have other names than the installer's.
func (l *Layout) OwnConf(dir string) string {
	for _, path := range []string{filepath.Join(dir, settings.FileName), parkedIn(dir)} {
		if l.Root.Exists(path) {
			return path
		}
	}
	for _, path := range l.Root.Glob(filepath.Join(dir, "*")) {
		if conflist.HasConfExtension(path) && l.ReadConfig(path) != nil {
			return path
		}
	}
	return ""
}

// Load reads one of the node's confs.
func (l *Layout) Load(path string) (*conflist.List, error) {
	data, err := safefile.Read(l.Root.Path(path))
	if err != nil {
		return nil, err
	}
	// Not the path of a link's target, whose extension may differ.
	return conflist.ParseFile(filepath.Join(l.Root.Path(filepath.Dir(path)), filepath.Base(path)), data)
}

// ReadConfig returns the settings in one of the node's confs, or nil if it has no entry of Backstop's.
func (l *Layout) ReadConfig(path string) *settings.Settings {
	list, err := l.Load(path)
	if err != nil {
		return nil
	}
	c, _ := settings.FromList(list) // A wrong key keeps its default, as it does for DEL.
	return c
}

func (l *Layout) findPlugin(binDir string) {
	l.BinDirs = l.Runtime.BinDirs
	if binDir != "" && !l.Searches(l.Runtime.Settings, binDir) {
		l.BinDirs = []string{binDir}
	}
	// A folder that the runtime searches both now and after a restart is best.
	dirs := slices.DeleteFunc(slices.Clone(l.BinDirs), func(dir string) bool { return !l.Searches(l.Runtime.Next, dir) })
	if len(dirs) == 0 {
		dirs = l.BinDirs
	}
	hasPlugin := func(dir string) bool { return l.Root.Exists(filepath.Join(dir, settings.PluginType)) }
	switch i := slices.IndexFunc(l.BinDirs, hasPlugin); {
	case binDir != "":
	case i >= 0:
		binDir = l.BinDirs[i]
	case l.Searches(runtimeconf.Settings{BinDirs: dirs}, runtimeconf.StandardBinDir):
		// The other folders on such a list belong to the package manager.
		binDir = runtimeconf.StandardBinDir
	default:
		binDir = dirs[0]
	}
	l.Plugin = filepath.Join(binDir, settings.PluginType)
}

// Searches reports whether a runtime with these settings looks for plugins in dir.
func (l *Layout) Searches(s runtimeconf.Settings, dir string) bool {
	return slices.ContainsFunc(s.BinDirs, func(d string) bool { return l.Root.Same(d, dir) })
}

// PrivateRemedy tells the operator how to move to the private layout.
func (l *Layout) PrivateRemedy() string {
	const install = "Run: backstopctl install --runtime-conf-dir " + PrivateDir
	advice := append(runtimeconf.Advice{install}, l.Runtime.Point(PrivateDir)...)
	if path, _ := l.Runtime.DropIn(PrivateDir); path != "" {
		advice = runtimeconf.Advice{install + " --configure-runtime", l.Runtime.Restart()}
	}
	return "Use the private layout:\n" + advice.String()
}

// FindType returns the first conf in dir with a plugin of one of these types, or "".
func (l *Layout) FindType(dir string, types ...string) string {
	for _, path := range l.Root.Glob(filepath.Join(dir, "*")) {
		if !conflist.HasConfExtension(path) {
			continue
		}
		list, err := l.Load(path)
		if err == nil && slices.ContainsFunc(list.Types(), func(t string) bool { return slices.Contains(types, t) }) {
			return path
		}
	}
	return ""
}

// NamesBackstop reports whether the file is a conf that calls Backstop, at any depth.
func (l *Layout) NamesBackstop(path string) bool {
	if !conflist.HasConfExtension(path) {
		return false
	}
	list, err := l.Load(path)
	return err == nil && slices.Contains(list.Strings("type"), settings.PluginType)
}

// StartsWithBackstop reports whether the text is a conf of Backstop's own network.
func StartsWithBackstop(conf string) bool {
	list, err := conflist.Parse([]byte(conf), conflist.Defaults{})
	return err == nil && list.Plugins[0].Type == settings.PluginType
}

// MultusConf returns Multus's conf among the providers', or "".
func (l *Layout) MultusConf() string { return l.FindType(l.Config.ConfDir, "multus", "multus-shim") }

// TemplateHasBackstop reports whether containerd's conf_template puts Backstop in the path.
func (l *Layout) TemplateHasBackstop() bool {
	data, err := safefile.Read(l.Root.Path(l.Runtime.ConfTemplate))
	return l.Runtime.ConfTemplate != "" && err == nil && backstopEntry.Match(data)
}
