package safefile

import (
	"fmt"
	"os"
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
