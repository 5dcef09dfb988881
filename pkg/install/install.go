package install

import (
	"bytes"
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/layout"
	"github.com/cni-backstop/backstop/pkg/internal/ctl/probe"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
	"github.com/cni-backstop/backstop/pkg/netconf"
)

// Options says what Install puts in place.
type Options struct {
	// Plugin is the path of the binary to install. By default it is sought
	// beside the running program.
	Plugin string
	// Settings change Backstop's conf. Keys that they do not name are kept.
	Settings []netconf.Setting
	// NodeConfDir is the providers' folder as the runtime sees it, where that
	// differs from the path that Install writes to.
	NodeConfDir string
	// BinariesOnly leaves the conf to someone else, such as a conf_template.
	BinariesOnly bool
	// Upgrade is BinariesOnly, and does nothing on a node without Backstop.
	Upgrade bool
	// WithAgent adds backstopctl and the agent's systemd unit, started with the kubelet.
	WithAgent bool
	DryRun    bool
}

// Install puts the plugin, a loopback plugin where there is none, and the conf
// on the node. It writes only what differs, and refuses a layout that would
// harm the node.
func Install(l *Layout, opts Options) (*Result, error) {
	if opts.Upgrade && !l.found.Installed && !l.found.Root.Exists(l.found.Plugin) {
		return (&plan{notes: []string{"Backstop is not installed, so there is nothing to upgrade."}}).result(), nil
	}
	in := &installer{Layout: l.found, hints: l.hints, opts: opts}
	defer in.close()
	if err := in.open(); err != nil {
		return nil, err
	}
	return execute(l.found, opts.DryRun, in.plan)
}

type installer struct {
	*layout.Layout
	hints       Hints
	opts        Options
	plugin, ctl *program
}

func (in *installer) open() (err error) {
	path := in.opts.Plugin
	if path == "" {
		if path, err = defaultPlugin(); err != nil {
			return err
		}
	}
	if in.plugin, err = openPlugin(path); err != nil {
		return err
	}
	if in.opts.WithAgent {
		in.ctl, err = openCtl(filepath.Dir(path), in.plugin.machine())
	}
	return err
}

func (in *installer) close() {
	for _, p := range []*program{in.plugin, in.ctl} {
		if p != nil {
			p.close()
		}
	}
}

func (in *installer) plan() (*plan, error) {
	if in.RuntimeErr != nil {
		return nil, fmt.Errorf("%w: mend it, or name another file with --runtime-config", in.RuntimeErr)
	}
	p := &plan{root: in.Root}
	in.planBinaries(p)
	if in.ctl != nil {
		in.planAgent(p)
	}
	switch {
	case in.opts.BinariesOnly || in.opts.Upgrade:
		return p, nil
	case in.TemplateHasBackstop() && len(in.opts.Settings) > 0:
		return nil, fmt.Errorf("the settings come from containerd's conf_template here: change them in %s", in.Runtime.ConfTemplate)
	case in.TemplateHasBackstop():
		p.note("No conf was written: containerd renders Backstop's from %s.", in.Runtime.ConfTemplate)
		return p, nil
	}
	if err := in.refuseUnsafe(); err != nil {
		return nil, err
	}
	if err := in.planConf(p); err != nil {
		return nil, err
	}
	if !in.Installed && in.Root == "" && in.runtimeReadsConf() {
		pods, _ := readPods(in.Layout, true) // With an error there are none to take back.
		pods.planTakeBack(p)
	}
	in.warn(p)
	return p, nil
}

func (in *installer) planBinaries(p *plan) {
	var prove func(string) error
	if in.Root == "" {
		prove = func(path string) error {
			if _, err := probe.Versions(path); err != nil {
				return fmt.Errorf("the plugin does not run on this machine (for an image, use --root): %w", err)
			}
			return nil
		}
	}
	p.put(in.Plugin, in.plugin.SectionReader, programMode, prove)
	// Only a copy of ours is upgraded. Anyone else's loopback is theirs, even a broken one.
	if path := loopbackPath(in.Layout); needsLoopback(in.Layout) || isPlugin(in.Root.Path(path)) {
		p.put(path, in.plugin.SectionReader, programMode, nil)
	}
}

func loopbackPath(l *layout.Layout) string {
	return filepath.Join(filepath.Dir(l.Plugin), loopbackName)
}

func needsLoopback(l *layout.Layout) bool {
	return l.Runtime.NeedsLoopback() && !slices.ContainsFunc(l.BinDirs, func(dir string) bool {
		return l.Root.Exists(filepath.Join(dir, loopbackName))
	})
}

func (in *installer) planConf(p *plan) error {
	from, old, err := in.previousConf()
	if err != nil {
		return err
	}
	settings := in.opts.Settings
	namesBothDirs := in.hints.ConfDir != "" && in.IsPrivate()
	if old == nil || namesBothDirs || in.opts.NodeConfDir != "" {
		confDir := confDirSetting(cmp.Or(in.opts.NodeConfDir, in.Config.ConfDir))
		settings = append([]netconf.Setting{confDir}, settings...)
	}
	var conf []byte
	if old == nil {
		conf, err = netconf.New(settings...)
	} else if conf, err = netconf.Update(old, settings...); err != nil {
		err = fmt.Errorf("%s: %w\nNothing was changed. Mend that, or remove the file to start from the defaults", from, err)
	}
	if err != nil {
		return err
	}
	p.put(in.Conflist, text(conf), textMode, nil)
	if in.IsPrivate() {
		p.remove(filepath.Join(in.RuntimeConfDir(), providerCopy))
	}
	// The shared file goes only once the runtime is set to read the private one.
	if shared := in.sharedConf(); in.IsPrivate() && in.runtimeReadsConf() && in.Runtime.Config != "" {
		p.remove(shared)
	}
	return nil
}

func (in *installer) sharedConf() string {
	return filepath.Join(in.Config.ConfDir, settings.FileName)
}

// previousConf returns the conf whose settings carry over: the installed one,
// or on a move to the private layout the shared one, even if Cilium renamed it.
func (in *installer) previousConf() (path string, data []byte, err error) {
	for _, path := range []string{in.Conflist, in.sharedConf(), in.sharedConf() + layout.CiliumSuffix} {
		data, err := safefile.Read(in.Root.Path(path))
		if err != nil && !safefile.IsAbsent(err) {
			return "", nil, err
		}
		if len(bytes.Trim(data, " \t\r\n\x00")) > 0 {
			return path, data, nil
		}
	}
	return "", nil, nil
}
