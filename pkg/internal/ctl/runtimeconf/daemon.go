package runtimeconf

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// configOfDaemon returns the file named by --config on the command line of the
// process that listens on socket, or "" when that cannot be learnt.
func configOfDaemon(socket string) string {
	cmdline, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", listenerPID(socket)))
	if err != nil {
		return ""
	}
	args := strings.Split(string(cmdline), "\x00")
	for i, arg := range args {
		name, value, joined := strings.Cut(arg, "=")
		if name != "-c" && name != "-config" && name != "--config" {
			continue
		}
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		if filepath.IsAbs(value) {
			return value
		}
	}
	return ""
}

// IsInSight reports whether the runtime is running, and its processes are visible in /proc.
func (r Runtime) IsInSight() bool { return listenerPID(r.Socket) != 0 }

// listenerPID returns 0 when nothing listens, or the listener is in another PID namespace.
func listenerPID(socket string) (pid int32) {
	conn, err := net.DialTimeout("unix", socket, time.Second)
	if err != nil {
		return 0
	}
	defer func() { _ = conn.Close() }()
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Control(func(fd uintptr) {
		if peer, err := syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED); err == nil {
			pid = peer.Pid
		}
	})
	return pid
}
