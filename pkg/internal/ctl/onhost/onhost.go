// Package onhost lets a process in a container work in the host's mount and
// network namespaces, which are those of PID 1, while the rest of the process
// keeps its own files, such as a service account's token.
package onhost

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Do runs work on a thread that has entered the host's namespaces. Processes
// that work starts are in them too. Goroutines that it starts are not.
func Do(work func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread stands for the process, and `kubectl exec` joins its
			// namespaces. Holding it makes the next goroutine land elsewhere.
			defer runtime.UnlockOSThread()
			result <- Do(work)
			return
		}
		// The thread stays locked, so it ends with this goroutine.
		if err := enter(); err != nil {
			result <- fmt.Errorf("enter the host's namespaces: %w; "+
				"a pod needs hostPID and the capabilities SYS_ADMIN, SYS_CHROOT and SYS_PTRACE", err)
			return
		}
		result <- work()
	}()
	return <-result
}

func enter() error {
	if os.Getpid() == 1 {
		return errors.New("this process is PID 1")
	}
	// Threads share a root folder, and one that shares it cannot change mount namespace.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	if err := join("/proc/1/ns/net", unix.CLONE_NEWNET); err != nil {
		return err
	}
	return join("/proc/1/ns/mnt", unix.CLONE_NEWNS)
}

func join(path string, kind int) error {
	namespace, err := os.Open(path)
	if err != nil {
		return err
	}
	defer namespace.Close()
	if err := unix.Setns(int(namespace.Fd()), kind); err != nil {
		return fmt.Errorf("join %s: %w", path, err)
	}
	return nil
}
