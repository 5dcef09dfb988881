package install

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/ctl/layout"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Keeper remembers an installation, to put back files of it that vanish. It is
// not safe for concurrent use.
type Keeper struct {
	hints  Hints
	layout *layout.Layout

	conf     []byte
	confMode fs.FileMode
	plugin   *program
	// pluginInfo describes plugin as it was when it proved to be Backstop.
	pluginInfo fs.FileInfo
}

// restoreMarker exists while a Keeper may restore. Uninstall and Disable remove
// it first, which is how a Keeper in another process tells them from a loss.
func restoreMarker(l *layout.Layout) string { return filepath.Join(l.Config.StateDir, "kept") }

// Keep starts to look after the installed files. It fails with ErrNotInstalled
// when there is no conf. If the binary is gone already, the spare or the one
// beside this program stands in.
func Keep(l *Layout) (*Keeper, error) {
	k := &Keeper{hints: l.hints, layout: l.found}
	if k.refresh(); k.conf == nil {
		k.Close()
		return nil, ErrNotInstalled
	}
	if k.plugin == nil {
		k.holdPlugin(k.layout.Root.Path(sparePlugin))
	}
	if path, err := defaultPlugin(); err == nil && k.plugin == nil {
		k.holdPlugin(path)
	}
	return k, nil
}

// Close releases the binary.
func (k *Keeper) Close() {
	if k.plugin != nil {
		k.plugin.close()
		k.plugin = nil
	}
}

// Missing takes in edits and upgrades, and returns the paths that Restore would
// write. After an uninstall it returns none.
func (k *Keeper) Missing() []string {
	if k.refresh(); !k.mayRestore() {
		return nil
	}
	return k.absent()
}

// Restore puts back what is absent, the binary first, and replaces nothing.
// After an uninstall it fails with ErrNotInstalled.
func (k *Keeper) Restore() ([]Change, error) {
	k.refresh()
	result, err := execute(k.layout, false, k.plan)
	if err != nil {
		return nil, err
	}
	return result.Changes, nil
}

func (k *Keeper) plan() (*plan, error) {
	if !k.mayRestore() {
		return nil, ErrNotInstalled
	}
	if k.plugin == nil || k.wasOverwritten() {
		k.holdPlugin(k.layout.Root.Path(sparePlugin))
	}
	p := &plan{root: k.layout.Root}
	for _, path := range k.absent() {
		switch {
		case path == k.layout.Conflist:
			p.put(path, text(k.conf), k.confMode, nil)
		case k.plugin == nil || k.wasOverwritten():
			return nil, fmt.Errorf("no sound copy of the plugin is left to restore %s from: run backstopctl install", path)
		default:
			p.put(path, k.plugin.SectionReader, programMode, nil)
		}
	}
	return p, nil
}

func (k *Keeper) mayRestore() bool { return k.layout.Root.Exists(restoreMarker(k.layout)) }

func (k *Keeper) absent() []string {
	l := k.layout
	var paths []string
	if !l.Root.Exists(l.Plugin) {
		paths = append(paths, l.Plugin)
	}
	if needsLoopback(l) {
		paths = append(paths, loopbackPath(l))
	}
	if !l.Root.Exists(l.Conflist) {
		paths = append(paths, l.Conflist)
	}
	return paths
}

// refresh takes in the files that are there and sound. A new install may have
// moved the conf or the state.
func (k *Keeper) refresh() {
	// Finding the layout asks the runtime, which is too dear while nothing has changed.
	if data, err := safefile.Read(k.layout.Root.Path(k.layout.Conflist)); k.conf != nil && (err != nil || !bytes.Equal(data, k.conf) || len(k.absent()) > 0) {
		if l, err := layout.Find(layout.Hints(k.hints)); err == nil && l.RuntimeErr == nil && l.ReadConfig(l.Conflist) != nil {
			k.layout = l
		}
	}
	k.holdPlugin(k.layout.Root.Path(k.layout.Plugin))
	path := k.layout.Root.Path(k.layout.Conflist)
	info, err := os.Stat(path)
	if err != nil {
		return
	}
	data, err := safefile.Read(path)
	if err != nil {
		return
	}
	if _, err := conflist.Parse(data, conflist.Defaults{}); err == nil {
		k.conf, k.confMode = data, info.Mode().Perm()
		k.mark()
	}
}

// mark writes the marker if the conf is still there under the installers' lock,
// that is, unless an uninstall is half-way. A failure is tried again at the next refresh.
func (k *Keeper) mark() {
	if k.mayRestore() || k.layout.Disabled {
		return
	}
	l := k.layout
	_ = withLock(nearestExisting(l.Root.Path(filepath.Dir(l.Plugin))), func() error {
		if !l.Root.Exists(l.Conflist) {
			return nil
		}
		f, err := safefile.Create(l.Root.Path(restoreMarker(l)), os.O_WRONLY)
		if err != nil {
			return err
		}
		return f.Close()
	})
}

func (k *Keeper) holdPlugin(path string) {
	info, err := os.Stat(path)
	if err != nil || k.plugin != nil && unchanged(k.pluginInfo, info) {
		return
	}
	if plugin, err := openPlugin(path); err == nil {
		k.Close()
		k.plugin, k.pluginInfo = plugin, info
	}
}

// wasOverwritten reports whether someone wrote to the held file in place.
func (k *Keeper) wasOverwritten() bool {
	info, err := k.plugin.file.Stat()
	return err != nil || !unchanged(k.pluginInfo, info)
}

func unchanged(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}
