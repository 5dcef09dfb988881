package safefile

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// CheckPrivate fails if anyone but this user or root can write one of paths.
func CheckPrivate(paths ...string) error {
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		stat, ok := info.Sys().(*syscall.Stat_t)
		if !ok || stat.Uid != 0 && int(stat.Uid) != os.Geteuid() || info.Mode().Perm()&0o022 != 0 {
			return fmt.Errorf("%s can be written by other users: make it root's alone", path)
		}
	}
	return nil
}

// Below returns the path of a folder below root, which need not exist. It fails
// if the way there leads through a link.
func Below(root string, names ...string) (string, error) {
	for _, name := range names {
		root = filepath.Join(root, name)
		if info, err := os.Lstat(root); err == nil && !info.IsDir() {
			return "", fmt.Errorf("%s is not a folder: move it away", root)
		}
	}
	return root, nil
}
