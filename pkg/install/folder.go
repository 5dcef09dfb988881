package install

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/layout"
	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

const lockPatience = 30 * time.Second

// execute makes a plan and, unless dryRun, carries it out.
//
// The first plan only shows whether anything is to be done and can be. The one
// that counts is made under the lock, after any other installer has finished.
func execute(l *layout.Layout, dryRun bool, makePlan func() (*plan, error)) (*Result, error) {
	p, err := makePlan()
	if err == nil {
		err = p.checkFolders()
	}
	if err != nil {
		return nil, err
	}
	if dryRun {
		return p.result(), nil
	}
	if len(p.steps) == 0 {
		if err := p.apply(); err != nil {
			return nil, err
		}
		return p.result(), nil
	}
	binDir := l.Root.Path(filepath.Dir(l.Plugin))
	created, err := makeDirs(binDir)
	if err == nil {
		err = withLock(binDir, func() (err error) {
			if p, err = makePlan(); err != nil {
				return err
			}
			return p.apply()
		})
	}
	if err != nil {
		removeBackwards(created)
		return nil, err
	}
	return p.result(), nil
}

// withLock locks the folder itself, which leaves no file behind.
func withLock(dir string, do func() error) error {
	f, err := safefile.Open(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := flock.Whole(f, time.Now().Add(lockPatience)); err != nil {
		return fmt.Errorf("wait for another installer in %s: %w", dir, err)
	}
	return do()
}

// checkFolders finds what would stop the plan, before its first step.
func (p *plan) checkFolders() error {
	for _, s := range p.steps {
		if s.do != nil {
			continue
		}
		dir := filepath.Dir(s.Path)
		nearest := nearestExisting(dir)
		var fs unix.Statfs_t
		switch err := unix.Access(nearest+"/", unix.W_OK); {
		case errors.Is(err, unix.EROFS):
			return fmt.Errorf("%s is on a read-only file system: point the runtime at a writable folder, and name it with --bin-dir or --conf-dir", dir)
		case errors.Is(err, unix.ENOTDIR):
			return fmt.Errorf("cannot write to %s: %s is not a folder", dir, nearest)
		case errors.Is(err, os.ErrPermission):
			return fmt.Errorf("cannot write to %s: %w: run as root", dir, err)
		case err != nil:
			return fmt.Errorf("cannot write to %s: %w", dir, err)
		case s.prove != nil && unix.Statfs(nearest, &fs) == nil && fs.Flags&unix.ST_NOEXEC != 0:
			return fmt.Errorf("%s is mounted noexec, so the runtime cannot run plugins from it: remount it, or choose another folder with --bin-dir", dir)
		}
	}
	return nil
}

func nearestExisting(path string) string {
	for {
		if _, err := os.Stat(path); !safefile.IsAbsent(err) || path == filepath.Dir(path) {
			return path
		}
		path = filepath.Dir(path)
	}
}

// makeDirs durably makes dir and its parents, and returns those that it made.
// Unlike state folders they are for all to read, whatever the umask.
func makeDirs(dir string) (created []string, err error) {
	if nearestExisting(dir) == dir {
		return nil, nil
	}
	if created, err = makeDirs(filepath.Dir(dir)); err != nil {
		return created, err
	}
	if err := safefile.MakeDir(dir); err != nil {
		return created, err
	}
	return append(created, dir), os.Chmod(dir, programMode)
}
