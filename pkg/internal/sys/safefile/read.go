// Package safefile reads files within a bound and replaces them durably.
//
// It opens files with plain system calls: os.OpenFile would start the
// runtime's poller, which the plugin pays for on every call and never uses.
package safefile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"
)

// MaxSize bounds stdin, a conf file and a plugin's output.
const MaxSize = 4 << 20

// Errors that Read and ReadAll wrap.
var (
	ErrTooLarge   = errors.New("too large")
	ErrNotRegular = errors.New("not a regular file")
)

// Open is os.OpenFile for regular files and folders.
func Open(path string, flag int, perm fs.FileMode) (*os.File, error) {
	for {
		fd, err := syscall.Open(path, flag|syscall.O_CLOEXEC, uint32(perm))
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		}
		if !errors.Is(err, syscall.EINTR) {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

// Read returns a regular file of at most MaxSize bytes. It never opens a FIFO
// or a device, where the open itself could block or have an effect.
func Read(path string) ([]byte, error) { return read(path, os.Stat, MaxSize) }

// ReadOwn is Read for a file that a program wrote, which is never a link.
func ReadOwn(path string, limit int) ([]byte, error) { return read(path, os.Lstat, limit) }

func read(path string, stat func(string) (fs.FileInfo, error), limit int) ([]byte, error) {
	info, err := stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "read", Path: path, Err: ErrNotRegular}
	}
	f, err := Open(path, os.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := ReadAll(f, limit)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return data, nil
}

// ReadAll reads r to its end, unless it holds more than limit bytes.
func ReadAll(r io.Reader, limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err == nil && len(data) > limit {
		return nil, fmt.Errorf("%w: the limit is %d bytes", ErrTooLarge, limit)
	}
	return data, err
}

// List returns the names in dir, sorted bytewise. An absent folder is empty.
func List(dir string) ([]string, error) {
	f, err := Open(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if IsAbsent(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(-1)
	slices.Sort(names)
	return names, err
}

// IsAbsent reports whether err says that nothing is at a path.
func IsAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// TrimBOM drops the byte-order mark with which some editors begin a file.
func TrimBOM(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\ufeff")) }

// Version changes with every write to a file or a folder, in place or by rename.
type Version struct {
	Inode, Size, Modified, Changed int64
}

// VersionOf returns the version that info describes.
func VersionOf(info fs.FileInfo) Version {
	v := Version{Size: info.Size(), Modified: info.ModTime().UnixNano()}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		v.Inode, v.Changed = int64(stat.Ino), stat.Ctim.Nano()
	}
	return v
}
