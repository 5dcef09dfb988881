package runtimeconf

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/rootfs"
)

// process is a runtime's daemon. One that runs in another PID namespace has no args.
type process struct {
	runs      bool
	proc      string
	args, env []string
}

func processAt(proc string) process {
	fields := func(name string) []string {
		data, err := os.ReadFile(filepath.Join(proc, name))
		if err != nil || len(data) == 0 {
			return nil
		}
		return strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00")
	}
	return process{runs: true, proc: proc, args: fields("cmdline"), env: fields("environ")}
}

// listener finds the process that serves socket.
func listener(root rootfs.Root, socket string) process {
	if root != "" {
		return process{}
	}
	conn, err := net.DialTimeout("unix", socket, time.Second)
	if err != nil {
		return process{}
	}
	defer func() { _ = conn.Close() }()
	found := process{runs: true}
	if raw, err := conn.(*net.UnixConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // Without the peer, it runs out of sight.
			if peer, err := syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED); err == nil && peer.Pid != 0 {
				found = processAt(fmt.Sprintf("/proc/%d", peer.Pid))
			}
		})
	}
	return found
}

// processNamed finds a daemon of this node, and not one of a node that runs in a container on it.
func processNamed(root rootfs.Root, name string) process {
	if root != "" {
		return process{}
	}
	own, _ := os.Readlink("/proc/1/ns/pid") // If it is unreadable, so are the others.
	procs, _ := filepath.Glob("/proc/[0-9]*")
	for _, proc := range procs {
		if comm, _ := os.ReadFile(proc + "/comm"); string(comm) != name+"\n" {
			continue
		}
		if ns, _ := os.Readlink(proc + "/ns/pid"); ns == own {
			return processAt(proc)
		}
	}
	return process{}
}

// flag returns every value of a flag that has these names, or else of the variable.
func (p process) flag(variable string, names ...string) (values []string) {
	for i, arg := range p.args {
		name, value, joined := strings.Cut(arg, "=")
		if !strings.HasPrefix(name, "-") || !slices.Contains(names, strings.TrimLeft(name, "-")) {
			continue
		}
		if !joined && i+1 < len(p.args) {
			value = p.args[i+1]
		}
		values = append(values, value)
	}
	for _, pair := range p.env {
		if value, ok := strings.CutPrefix(pair, variable+"="); ok && variable != "" && values == nil {
			values = []string{value}
		}
	}
	return values
}

// path is the last value of a flag, made absolute.
func (p process) path(variable string, names ...string) (path string, given bool) {
	values := p.flag(variable, names...)
	if values == nil {
		return "", false
	}
	if path = values[len(values)-1]; path != "" && !filepath.IsAbs(path) {
		cwd, _ := os.Readlink(p.proc + "/cwd") // A daemon's is "/" as a rule.
		path = filepath.Join("/", cwd, path)
	}
	return path, true
}

// IsInSight reports whether the runtime is running, and its processes are visible in /proc.
func (r Runtime) IsInSight() bool { return r.daemon.proc != "" }

// Runs reports whether the runtime's daemon is up, whether or not it could be Asked.
func (r Runtime) Runs() bool { return r.daemon.runs }

// Environ is the environment that the runtime gives its plugins, or else this process's.
func (r Runtime) Environ() []string {
	if r.daemon.env == nil {
		return os.Environ()
	}
	return r.daemon.env
}
