package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fsnotify/fsnotify"
)

// folders watches paths that need not exist yet, and their direct children.
type folders struct {
	*fsnotify.Watcher
	paths []string
}

// watch replaces the watched paths. Call it again after each event: a folder
// that is absent is watched through its nearest ancestor until it appears.
func (f *folders) watch(paths []string) error {
	f.paths = paths
	var dirs []string
	var errs []error
	for _, path := range paths {
		dir := nearestFolder(path)
		dirs = append(dirs, dir)
		if err := f.Add(dir); err != nil {
			errs = append(errs, fmt.Errorf("watch %s: %w", dir, err))
		}
	}
	for _, dir := range f.WatchList() {
		if !slices.Contains(dirs, dir) {
			_ = f.Remove(dir) // It may have gone by itself.
		}
	}
	return errors.Join(errs...)
}

// concerns filters out the rest of what happens in an ancestor, such as /run.
func (f *folders) concerns(name string) bool {
	return slices.ContainsFunc(f.paths, func(path string) bool {
		return filepath.Dir(name) == path || strings.HasPrefix(path+"/", filepath.Clean(name)+"/")
	})
}

func nearestFolder(path string) string {
	for {
		if info, err := os.Stat(path); err == nil && info.IsDir() || path == filepath.Dir(path) {
			return path
		}
		path = filepath.Dir(path)
	}
}
