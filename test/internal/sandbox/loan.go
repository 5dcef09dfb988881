package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	lentVariable     = "BACKSTOP_TEST_LENT"
	writableVariable = "BACKSTOP_TEST_LENT_WRITABLE"
)

// Lend shows a file or folder of the machine, read-only and at the same
// absolute path, on the nodes that are made from now on.
func Lend(path string) { addToList(lentVariable, path) }

// LendWritable is Lend for a scratch folder that must be on a real disk.
func LendWritable(dir string) { addToList(writableVariable, dir) }

var listLock sync.Mutex

func addToList(variable, path string) {
	listLock.Lock()
	defer listLock.Unlock()
	_ = os.Setenv(variable, os.Getenv(variable)+string(filepath.ListSeparator)+path) // the name is valid
}

// A loan is a file or folder of the machine, and its place on the node.
type loan struct {
	source, target string
	writable       bool
}

// borrowed holds a loan's mounts, so that they outlive the machine's root.
type borrowed struct {
	tree   *os.File
	target string
}

func borrow(l loan) (borrowed, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, l.source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err == nil && !l.writable {
		err = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	if err != nil {
		return borrowed{}, fmt.Errorf("borrow %s: %w", l.source, err)
	}
	return borrowed{os.NewFile(uintptr(fd), l.source), l.target}, nil
}

func (b borrowed) attach() error {
	defer b.tree.Close()
	err := b.makeMountPoint()
	if err == nil {
		err = unix.MoveMount(int(b.tree.Fd()), "", unix.AT_FDCWD, b.target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
	}
	if err != nil {
		return fmt.Errorf("show %s at %s: %w", b.tree.Name(), b.target, err)
	}
	return nil
}

func (b borrowed) makeMountPoint() error {
	if _, err := os.Stat(b.target); err == nil {
		return nil
	}
	info, err := b.tree.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		return os.MkdirAll(b.target, 0o755)
	}
	return errors.Join(os.MkdirAll(filepath.Dir(b.target), 0o755), os.WriteFile(b.target, nil, 0o644))
}
