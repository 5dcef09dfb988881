package safefile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const tempSuffix = ".tmp"

// Write replaces path with data. A reader sees the old content or the new, and
// the new survives a power loss.
func Write(path string, data []byte, perm fs.FileMode) error {
	return Replace(path, perm, func(f *os.File) error {
		_, err := f.Write(data)
		return err
	})
}

// Replace is Write with the content supplied by fill.
//
// The temporary file lies beside path, because containerd notices only renames
// within its conf folder. Its name is fixed, so crashes cannot pile up
// leftovers; in return, writers of one path must exclude each other.
func Replace(path string, perm fs.FileMode, fill func(*os.File) error) error {
	temp := TempPath(path)
	if err := Remove(temp); err != nil {
		return err
	}
	f, err := Open(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = fill(f); err == nil {
		err = errors.Join(f.Chmod(perm), f.Sync())
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		return errors.Join(err, Remove(temp))
	}
	return SyncDir(filepath.Dir(path))
}

// TempPath names the file that Replace fills before it renames it to path.
func TempPath(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+tempSuffix)
}

// IsTemp reports whether name is the base of a TempPath.
func IsTemp(name string) bool {
	return strings.HasPrefix(name, ".") && strings.HasSuffix(name, tempSuffix)
}

// SyncDir makes the entries of dir durable.
func SyncDir(dir string) error {
	f, err := Open(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}

// OpenOwn is Open for a file that a program wrote. It follows no link, and waits on no FIFO.
func OpenOwn(path string, flag int) (*os.File, error) {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is %w: remove it", path, ErrNotRegular)
	}
	return Open(path, flag|syscall.O_NOFOLLOW, 0o600)
}

// Create is OpenOwn, but makes the file and its folders, for their owner alone, if they are absent.
func Create(path string, flag int) (*os.File, error) {
	f, err := OpenOwn(path, flag|os.O_CREATE)
	if !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	if err := MakeDir(filepath.Dir(path)); err != nil {
		return nil, err
	}
	return OpenOwn(path, flag|os.O_CREATE)
}

// MakeDir durably makes dir and its parents, for their owner alone.
func MakeDir(dir string) error {
	err := os.Mkdir(dir, 0o700)
	if errors.Is(err, fs.ErrNotExist) {
		if err = MakeDir(filepath.Dir(dir)); err == nil {
			err = os.Mkdir(dir, 0o700)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return SyncDir(filepath.Dir(dir))
}

// Remove unlinks a file. One that is already absent, or whose name none can have, is no error.
func Remove(path string) error {
	if err := syscall.Unlink(path); err != nil && !IsAbsent(err) && !errors.Is(err, syscall.ENAMETOOLONG) {
		return &fs.PathError{Op: "remove", Path: path, Err: err}
	}
	return nil
}
