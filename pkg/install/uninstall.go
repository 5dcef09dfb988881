package install

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/layout"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
)

const (
	nomadConfDir = "/opt/cni/config"
	// reloadTime lets a running runtime notice that the conf is gone.
	reloadTime = time.Second
)

// UninstallOptions says how Uninstall goes about it.
type UninstallOptions struct {
	// Force removes the conf although pods or debts still need Backstop.
	Force  bool
	DryRun bool
}

// Uninstall takes Backstop out of the runtime's path, and leaves the provider's
// pods deletable without it. The binary and the state stay while anything
// names them; a later call removes them. loopback always stays.
func Uninstall(l *Layout, opts UninstallOptions) (*Result, error) {
	u := &uninstaller{Layout: l.found, hints: l.hints, opts: opts}
	first, err := execute(u.Layout, opts.DryRun, u.planLeaving)
	if err != nil {
		return nil, err
	}
	if len(first.Changes) > 0 && !opts.DryRun && u.Root == "" && u.Root.Exists(u.Runtime.Socket) {
		time.Sleep(reloadTime)
	}
	second, err := execute(u.Layout, opts.DryRun, u.planCleaning)
	if err != nil {
		return nil, fmt.Errorf("the conf is gone, but the rest is not: %w", err)
	}
	return &Result{Changes: append(first.Changes, second.Changes...), Notes: append(first.Notes, second.Notes...)}, nil
}

type uninstaller struct {
	*layout.Layout
	hints Hints
	opts  UninstallOptions
}

// ownConfs lists the confs that Install has written. A move to the private
// layout leaves two for a while, which serve the same providers' folder.
func (u *uninstaller) ownConfs() []string {
	var paths []string
	if path := filepath.Join(u.RuntimeConfDir(), settings.FileName); u.Root.Exists(path) {
		paths = append(paths, path)
	}
	otherDir := layout.PrivateDir
	if u.IsPrivate() && u.hints.ConfDir != u.RuntimeConfDir() {
		otherDir = u.Config.ConfDir
	}
	other := filepath.Join(otherDir, settings.FileName)
	c := u.ReadConfig(other)
	if c != nil && c.ConfDir == u.Config.ConfDir && c.StateDir == u.Config.StateDir && !u.Root.Same(otherDir, u.RuntimeConfDir()) {
		paths = append(paths, other)
	}
	return paths
}

func (u *uninstaller) planLeaving() (*plan, error) {
	p := &plan{root: u.Root}
	confs := u.ownConfs()
	if len(confs) == 0 {
		p.remove(keptMarker(u.Layout))
		return p, nil
	}
	pods, err := readPods(u.Layout, true)
	if err != nil && !u.opts.Force {
		return nil, fmt.Errorf("%w\nNothing was changed. --force uninstalls all the same", err)
	}
	next := findSuccessor(u.Layout)
	objections := slices.Concat(pods.objections(), next.objections(pods))
	if len(objections) > 0 && !u.opts.Force {
		return nil, fmt.Errorf("the node still needs Backstop:\n%s\nNothing was changed. --force uninstalls all the same", strings.Join(objections, "\n"))
	}
	p.notes = objections
	p.remove(keptMarker(u.Layout))
	next.plan(p, pods)
	for _, path := range confs {
		p.remove(path)
	}
	pods.planHandBack(p)
	return p, nil
}

func (u *uninstaller) planCleaning() (*plan, error) {
	p := &plan{root: u.Root}
	p.removeLeftovers(u.Conflist)
	p.removeLeftovers(u.Plugin)
	p.removeLeftovers(loopbackPath(u.Layout))
	p.remove(filepath.Join(u.RuntimeConfDir(), settings.FileName+layout.CiliumSuffix))
	if user := u.otherUser(); user != "" {
		p.note("%s names Backstop, so the plugin and its state stay. Take Backstop out of that file, and uninstall again.", user)
		return p, nil
	}
	planAgentRemoval(p)
	pods, err := readPods(u.Layout, false)
	if err != nil {
		p.note("The plugin and its state stay: %v", err)
		return p, nil
	}
	if !u.opts.DryRun {
		pods.planHandBack(p) // For pods that started while the runtime still had the conf.
	}
	pods.planBridgeRemoval(p)
	if cached := pods.planCachePruning(p); cached > 0 {
		p.note("The plugin and its state stay while the runtime's cache names them, for %s. Uninstall again once those are deleted.", count(cached, "pod"))
		return p, nil
	}
	if pods.debts > 0 || len(pods.onBridge) > 0 {
		p.note("The plugin and %s stay, for what is not yet cleaned up. Install again to let Backstop finish it.", pods.store.Dir)
		return p, nil
	}
	pods.planStateRemoval(p)
	p.remove(u.Plugin)
	return p, nil
}

// otherUser returns a file that names Backstop and is not the installer's, or "".
func (u *uninstaller) otherUser() string {
	if u.TemplateHasBackstop() {
		return u.Runtime.ConfTemplate
	}
	for _, dir := range []string{u.RuntimeConfDir(), u.Runtime.ConfDir, u.Config.ConfDir, nomadConfDir} {
		for _, path := range u.Root.Glob(filepath.Join(dir, "*")) {
			if u.NamesBackstop(path) && !slices.ContainsFunc(u.ownConfs(), func(own string) bool { return u.Root.Same(own, path) }) {
				return path
			}
		}
	}
	return ""
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
