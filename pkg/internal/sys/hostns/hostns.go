// Package hostns tells whether the caller sees the node as the runtime does.
// Anywhere else a provider's DEL can succeed and free nothing.
package hostns

import (
	"errors"

	"golang.org/x/sys/unix"
)

// ErrElsewhere says that the caller is not in the host's namespaces.
var ErrElsewhere = errors.New("not in the mount and network namespaces of the container runtime, " +
	"where alone a DEL frees what the pod held: run this on the node, or under `nsenter --target 1 --mount --net`")

// Identity names a process's namespaces and root folder. It holds for one boot.
type Identity struct {
	Mount   uint64 `json:"mount"`
	Network uint64 `json:"network"`
	RootDev uint64 `json:"rootDev"`
	RootIno uint64 `json:"rootIno"`
}

// Current returns the calling thread's identity.
func Current() Identity {
	id := namespacesOf("/proc/thread-self")
	id.RootDev, id.RootIno = inode("/")
	return id
}

func namespacesOf(proc string) (id Identity) {
	_, id.Mount = inode(proc + "/ns/mnt")
	_, id.Network = inode(proc + "/ns/net")
	return id
}

func inode(path string) (dev, ino uint64) {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat)        // Zero stands for unknown.
	return uint64(stat.Dev), stat.Ino //nolint:unconvert // Dev is narrower on some machines.
}

// Verify returns ErrElsewhere unless the caller is where runtime was. runtime
// is the zero Identity if the plugin has not been called since the boot.
func Verify(runtime Identity) error {
	if !isHost(Current(), namespacesOf("/proc/1"), runtime) {
		return ErrElsewhere
	}
	return nil
}

// isHost also accepts PID 1's mount namespace, because systemd may give the
// runtime a private copy of it. In a container PID 1 has another root.
func isHost(self, init, runtime Identity) bool {
	if runtime == (Identity{}) {
		return self.Mount == init.Mount && self.Network == init.Network
	}
	return self.IsSameNode(runtime) && (self.Mount == runtime.Mount || self.Mount == init.Mount)
}

// IsSameNode reports whether the two differ in their mount namespace at most.
func (id Identity) IsSameNode(other Identity) bool {
	other.Mount = id.Mount
	return id == other
}

// IsKnown is false if a part of id could not be read.
func (id Identity) IsKnown() bool { return id.Mount != 0 && id.Network != 0 && id.RootIno != 0 }
