package sandbox

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const bootIDSource = "/etc/.sandbox-boot-id"

// init turns the program into PID 1 of a node, before any test or main runs.
func init() {
	stage := os.Getenv(stageVariable)
	if os.Getpid() != 1 || (stage != stageInit && stage != stageProbe) {
		return
	}
	status := 0
	self, err := os.Executable()
	if err == nil {
		err = boot(self)
	}
	if err == nil && stage == stageInit {
		status, err = supervise(self)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "make a node:", err)
		status = 1
	}
	os.Exit(status)
}

// supervise runs the program, and reaps orphans as a real init does.
func supervise(self string) (int, error) {
	if err := os.Setenv(stageVariable, stageNode); err != nil {
		return 0, err
	}
	child, err := syscall.ForkExec(self, os.Args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
	if err != nil {
		return 0, err
	}
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return 0, err
		}
		if pid == child {
			return status.ExitStatus(), nil
		}
	}
}

func boot(self string) error {
	// One made together with a user namespace predates its ID map, so root could
	// not read its /proc/net. This is the main thread, which starts all the rest.
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("make a network namespace: %w", err)
	}
	if err := makeRoot(self); err != nil {
		return err
	}
	for _, step := range []func() error{protectSysctls, mountBootID, loopbackUp} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// protectSysctls leaves only the network's settings writable: the others are the machine's.
func protectSysctls() error {
	network, err := borrow(loan{source: "/proc/sys/net", target: "/proc/sys/net", writable: true})
	if err != nil {
		return err
	}
	all, err := borrow(loan{source: "/proc/sys", target: "/proc/sys"})
	if err != nil {
		return err
	}
	return errors.Join(all.attach(), network.attach())
}

func mountBootID() error {
	if err := newBootID(); err != nil {
		return err
	}
	return mount(bootIDSource, "/proc/sys/kernel/random/boot_id", "", unix.MS_BIND)
}

func newBootID() error {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	return os.WriteFile(bootIDSource, fmt.Appendf(nil, "%x-%x-%x-%x-%x\n", id[:4], id[4:6], id[6:8], id[8:10], id[10:]), 0o644)
}

func loopbackUp() error {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return netlink.LinkSetUp(lo)
}

func mount(source, target, kind string, flags uintptr) error {
	options := ""
	if kind == "tmpfs" {
		options = "mode=0755"
	}
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}
