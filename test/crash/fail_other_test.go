//go:build !amd64

package crash_test

import (
	"errors"

	"golang.org/x/sys/unix"
)

func failCall(int, unix.Errno) error { return errors.ErrUnsupported }
