// Package podns looks into a pod's network namespace.
package podns

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const ownPath = "/proc/thread-self/ns/net"

// Errors of Open.
var (
	ErrGone = errors.New("no network namespace is there")
	ErrOwn  = errors.New("it is the node's own network namespace")
)

// Exists reports whether path is a namespace, not empty, absent or a plain file.
func Exists(path string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(path, &fs) == nil && fs.Type == unix.NSFS_MAGIC
}

// Namespace is an open network namespace other than the caller's.
type Namespace struct {
	fd, own int
}

// Open opens the namespace at path.
func Open(path string) (*Namespace, error) {
	if !Exists(path) {
		return nil, fmt.Errorf("open %q: %w", path, ErrGone)
	}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open %q: %w", path, err)
	}
	n := &Namespace{fd: fd}
	if n.own, err = unix.Open(ownPath, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil && n.isOwn() {
		err = ErrOwn
	}
	if err != nil {
		n.Close()
		return nil, fmt.Errorf("open %q: %w", path, err)
	}
	return n, nil
}

func (n *Namespace) isOwn() bool {
	var pod, own unix.Stat_t
	return unix.Fstat(n.fd, &pod) == nil && unix.Fstat(n.own, &own) == nil && pod.Dev == own.Dev && pod.Ino == own.Ino
}

// Close releases the namespace.
func (n *Namespace) Close() {
	_ = unix.Close(n.fd)
	_ = unix.Close(n.own)
}

// FD returns the namespace's descriptor, valid until Close.
func (n *Namespace) FD() int { return n.fd }

// Netlink returns a connection into the namespace. The caller closes it.
func (n *Namespace) Netlink() (*netlink.Handle, error) {
	return netlink.NewHandleAt(netns.NsHandle(n.fd), unix.NETLINK_ROUTE)
}

// Do runs fn inside the namespace. fn must start no goroutine.
func (n *Namespace) Do(fn func() error) error {
	runtime.LockOSThread()
	if err := unix.Setns(n.fd, unix.CLONE_NEWNET); err != nil {
		runtime.UnlockOSThread()
		return os.NewSyscallError("setns", err)
	}
	err := fn()
	if back := unix.Setns(n.own, unix.CLONE_NEWNET); back != nil {
		// Going on would apply the node's changes to the pod.
		panic(fmt.Sprintf("cannot leave the pod's network namespace: %v", back))
	}
	runtime.UnlockOSThread()
	return err
}

// HasLink reports whether the pod namespace at path has a link of that name.
func HasLink(path, name string) bool {
	n, err := Open(path)
	if errors.Is(err, ErrOwn) {
		return findLink(name) == nil
	}
	if err != nil {
		return false
	}
	defer n.Close()
	return n.Do(func() error { return findLink(name) }) == nil
}

// findLink asks by ioctl, which costs a fraction of a netlink request.
func findLink(name string) error {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	return unix.IoctlIfreq(socket, unix.SIOCGIFINDEX, request)
}
