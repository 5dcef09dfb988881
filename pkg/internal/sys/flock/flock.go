// Package flock takes file locks that have a deadline and end with their holder.
package flock

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// ErrBusy says that someone else still held the lock at the deadline.
var ErrBusy = errors.New("locked by another process")

// Now is the deadline of a lock that is tried once.
var Now time.Time

// Whole takes the exclusive flock(2) lock of f, the kind that host-local uses.
// Closing f releases it.
func Whole(f *os.File, deadline time.Time) error {
	return retry(f, deadline, func() error {
		return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	})
}

// Byte locks one byte of f, so that a single file can carry any number of
// locks and none needs cleaning up. The lock belongs to the open file, not to
// the process: goroutines exclude each other too, and closing f releases it.
func Byte(f *os.File, offset int64, deadline time.Time) error {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: offset, Len: 1}
	return retry(f, deadline, func() error {
		return unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &lock)
	})
}

// retry polls, because the kernel's blocking forms cannot time out.
func retry(f *os.File, deadline time.Time, try func() error) error {
	const longestPause = 20 * time.Millisecond
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, longestPause) {
		err := try()
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EACCES) && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("lock %s: %w", f.Name(), err)
		}
		if !time.Now().Before(deadline) {
			return ErrBusy
		}
		time.Sleep(pause)
	}
}
