// Package podns looks into a pod's network namespace.
package podns

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"slices"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// OwnPath is the calling thread's network namespace.
const OwnPath = "/proc/thread-self/ns/net"

// What a path may be instead of a pod's namespace. Any other error means "could not tell".
var (
	ErrGone = errors.New("no network namespace is there")
	// ErrNoPath is the ErrGone of a path at which not even a plain file is left.
	ErrNoPath = fmt.Errorf("%w, nor any file", ErrGone)
	ErrOwn    = errors.New("it is the node's own network namespace")
)

// Probe returns nil if a namespace is at path.
func Probe(path string) error {
	err := ns.IsNSorErr(path)
	switch {
	case errors.As(err, &ns.NSPathNotExistErr{}):
		return ErrNoPath
	case errors.As(err, &ns.NSPathNotNSErr{}):
		return ErrGone
	}
	return err
}

// IsGone reports whether it is certain that no namespace is at path.
func IsGone(path string) bool { return errors.Is(Probe(path), ErrGone) }

// Open opens the namespace at path, unless it is the caller's own.
func Open(path string) (ns.NetNS, error) {
	if err := Probe(path); err != nil {
		return nil, fmt.Errorf("open %q: %w", path, err)
	}
	pod, podErr := os.Stat(path)
	own, ownErr := os.Stat(OwnPath)
	err := errors.Join(podErr, ownErr)
	switch {
	case safefile.IsAbsent(podErr):
		err = ErrNoPath
	case err == nil && os.SameFile(pod, own):
		err = ErrOwn
	case err == nil:
		return ns.GetNS(path)
	}
	return nil, fmt.Errorf("open %q: %w", path, err)
}

// Do runs work inside the pod's namespace at path. work must start no goroutine.
func Do(path string, work func() error) error {
	pod, err := Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = pod.Close() }() // Nothing was written to it.
	return pod.Do(func(ns.NetNS) error { return work() })
}

// HasLink reports whether the namespace at path has a link of that name. Every
// ADD and DEL asks, so it uses neither Do, which costs a thread, nor netlink.
func HasLink(path, name string) (bool, error) {
	if IsGone(path) {
		return false, nil
	}
	socket, err := socketIn(path)
	if err != nil {
		return false, fmt.Errorf("look into %q: %w", path, err)
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq(name)
	if err == nil {
		err = unix.IoctlIfreq(socket, unix.SIOCGIFINDEX, request)
	}
	if errors.Is(err, unix.ENODEV) {
		return false, nil
	}
	return err == nil, err
}

func socketIn(path string) (int, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own, ownErr := netns.GetFromPath(OwnPath)
	pod, podErr := netns.GetFromPath(path)
	defer func() { _, _ = own.Close(), pod.Close() }() // Nothing was written to them.
	err := cmp.Or(ownErr, podErr)
	if err == nil {
		err = netns.Set(pod)
	}
	if err != nil {
		return -1, err
	}
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if back := netns.Set(own); back != nil { // Going on would apply the node's changes to the pod.
		panic(fmt.Sprintf("cannot leave the pod's network namespace: %v", back))
	}
	return socket, err
}

// CheckAddresses fails unless the pod at path has a link of that name, with each of addrs.
func CheckAddresses(path, name string, addrs []netip.Addr) error {
	return Do(path, func() error {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return fmt.Errorf("the pod's link %s is gone", name)
		}
		has, err := netlink.AddrList(link, netlink.FAMILY_ALL)
		for _, addr := range addrs {
			if !slices.ContainsFunc(has, func(a netlink.Addr) bool { return a.IP.Equal(addr.AsSlice()) }) {
				return errors.Join(fmt.Errorf("the pod's link %s has lost address %s", name, addr), err)
			}
		}
		return nil
	})
}
