package lab

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/containernetworking/plugins/pkg/ns"
)

// callTimeout bounds one command or CRI call. It is generous because machines are shared.
const callTimeout = 3 * time.Minute

// Command prepares a command that runs on the node.
func (n *Node) Command(ctx context.Context, args ...string) *exec.Cmd {
	enter := []string{"nsenter", "--target", strconv.Itoa(n.pid), "--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--"}
	args = joining(n.cgroups.homes, append(enter, args...))
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = n.environ()
	// nsenter forks to enter the PID namespace, so the command is reached through its group.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	return cmd
}

// inNetwork prepares a command that enters only the node's network namespace.
func (n *Node) inNetwork(args ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", append([]string{"--target", strconv.Itoa(n.pid), "--net", "--"}, args...)...)
	cmd.Env = n.environ()
	return cmd
}

// Try runs a command on the node and returns its standard output.
// The error, if any, wraps an [exec.ExitError] and quotes both outputs.
func (n *Node) Try(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := n.Command(ctx, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s%s", strings.Join(args, " "), err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

// Run is [Node.Try] for a command that must succeed.
func (n *Node) Run(t testing.TB, args ...string) string {
	t.Helper()
	out, err := n.Try(args...)
	check(t, err)
	return out
}

// Daemon starts a program that runs until stop is called or the node ends.
// Its output is appended to /var/log/NAME.log, after the program's name.
func (n *Node) Daemon(t testing.TB, args ...string) (stop func()) {
	t.Helper()
	log, err := os.OpenFile(filepath.Join(n.logDir, filepath.Base(args[0])+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	check(t, err)
	defer log.Close()
	cmd := n.Command(context.Background(), args...)
	cmd.Stdout, cmd.Stderr = log, log
	check(t, cmd.Start())
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = cmd.Wait() // A daemon ends by a signal.
	}()
	return sync.OnceFunc(func() {
		// Only the program is signalled: nsenter must live to reap it, or the node cannot end.
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", cmd.Process.Pid))
		if pid, err := strconv.Atoi(strings.TrimSpace(string(children))); err == nil {
			_ = syscall.Kill(pid, syscall.SIGTERM)
		} else {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM)
		}
		<-done
	})
}

// Dial opens a connection from the node's network namespace. The address must be numeric.
func (n *Node) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = ns.WithNetNSPath(fmt.Sprintf("/proc/%d/ns/net", n.pid), func(ns.NetNS) error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen opens a TCP port in the node's network namespace.
func (n *Node) Listen(t testing.TB, address string) (listener net.Listener) {
	t.Helper()
	check(t, ns.WithNetNSPath(fmt.Sprintf("/proc/%d/ns/net", n.pid), func(ns.NetNS) (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	return listener
}

// Eventually polls until condition returns nil, and fails the test with its last error otherwise.
func Eventually(t testing.TB, limit time.Duration, what string, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		err := condition()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %v until %s: %v", limit, what, err)
		}
		time.Sleep(pause)
	}
}
