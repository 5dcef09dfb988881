package install

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// former is what was at a path before a step.
type former struct {
	path string
	// program marks a file that a conf or a cache entry may name.
	program bool
	absent  bool
	link    string
	// file stays readable after the step has replaced it.
	file *os.File
	info fs.FileInfo
	// dirs are the folders that the step made.
	dirs []string
}

// remember keeps nothing of a folder or a device, whose removal is final.
func remember(s step) former {
	f := former{path: s.Path, program: s.mode == programMode}
	info, err := os.Lstat(s.Path)
	switch {
	case s.do != nil:
	case err != nil:
		f.absent = safefile.IsAbsent(err)
	case info.Mode()&fs.ModeSymlink != 0:
		f.link, _ = os.Readlink(s.Path)
	case info.Mode().IsRegular():
		f.file, _ = os.Open(s.Path)
		f.info = info
	}
	return f
}

func (f former) putBack() (err error) {
	defer removeBackwards(f.dirs)
	if f.absent {
		return safefile.Remove(f.path)
	}
	if f.link == "" && f.file == nil {
		return nil
	}
	if _, err := makeDirs(filepath.Dir(f.path)); err != nil {
		return err
	}
	if f.file != nil {
		if now, err := os.Lstat(f.path); err == nil && os.SameFile(now, f.info) {
			return nil
		}
		return step{Change: Change{Path: f.path}, content: io.NewSectionReader(f.file, 0, f.info.Size()), mode: f.info.Mode().Perm()}.write()
	}
	temp := safefile.TempPath(f.path)
	if err := errors.Join(safefile.Remove(temp), os.Symlink(f.link, temp)); err != nil {
		return err
	}
	return os.Rename(temp, f.path)
}

// undo puts back what was there, the last first, and adds the outcome to cause.
func (p *plan) undo(done []former, cause error) error {
	if len(done) == 0 {
		return cause
	}
	var errs []error
	putBack := func(programs bool) {
		for _, f := range slices.Backward(done) {
			if f.program == programs {
				errs = append(errs, f.putBack())
			}
		}
	}
	putBack(false)
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("%w\nWhat was there could not be put back: %w", cause, err)
	}
	if p.release != nil {
		if err := p.release(); err != nil {
			return fmt.Errorf("%w\nThe confs were put back as they were. The plugin stays: %w", cause, err)
		}
	}
	putBack(true)
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("%w\nThe confs were put back as they were, but not the plugin: %w", cause, err)
	}
	return fmt.Errorf("%w\nEverything was put back as it was", cause)
}

func removeBackwards(paths []string) {
	for _, path := range slices.Backward(paths) {
		_ = os.Remove(path) // One that is not empty is in use.
	}
}
