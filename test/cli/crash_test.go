package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/test/internal/need"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// TestKilledAtEveryStep kills the installer after its first change to the disk,
// then after its second, and so on. Each time the node must be sound, and a
// second run must end where an undisturbed one does.
func TestKilledAtEveryStep(t *testing.T) {
	for _, name := range []string{"install", "upgrade", "uninstall"} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(t *testing.T, n *sandbox.Node) {
				newer := newerPlugin(t, n)
				builds := []string{n.ReadFile(plugin), n.ReadFile(newer)}
				args := []string{"install", "--plugin", newer, "--fallback-when", "never"}
				if name == "uninstall" {
					args = []string{name}
				}
				reset := func() {
					n.Must(errors.Join(os.RemoveAll("/etc/cni"), os.RemoveAll("/opt/cni")))
					if name != "install" {
						n.Exec(ctl, "install")
						n.WriteFile(sandbox.StateDir+"/calls.log", "")
					}
				}
				reset()
				n.Exec(ctl, args...)
				want := describeFiles(sizeOf)
				step := 1
				for reset(); killAfter(t, step, args); reset() {
					mustBeSound(t, n, builds)
					n.Exec(ctl, args...)
					if diff := cmp.Diff(want, describeFiles(sizeOf)); diff != "" {
						t.Fatalf("after a kill at step %d and a second run:\n%s", step, diff)
					}
					step++
				}
				if t.Logf("killed at %d steps", step-1); step <= 3 {
					t.Error("the tracer saw too few steps")
				}
			})
		})
	}
}

func sizeOf(info fs.FileInfo) string { return fmt.Sprint(info.Size()) }

func mustBeSound(t *testing.T, n *sandbox.Node, builds []string) {
	t.Helper()
	for _, path := range []string{ownBinary, loopback} {
		if !exists(path) && !exists(ownConf) {
			continue
		}
		if !slices.Contains(builds, n.ReadFile(path)) || unix.Access(path, unix.X_OK) != nil {
			t.Fatalf("%s is no whole, executable plugin", path)
		}
	}
	if exists(ownConf) {
		n.Network(n.ReadFile(ownConf))
	}
}

// killAfter runs backstopctl one system call at a time, and kills it once it has
// changed the node's files so many times. It reports whether it came to that.
func killAfter(t *testing.T, changes int, args []string) (killed bool) {
	t.Helper()
	runtime.LockOSThread() // The tracer is a thread.
	defer runtime.UnlockOSThread()
	cmd := exec.Command(ctl, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true, Setpgid: true}
	if err := cmd.Start(); err != nil {
		need.Skip(t, "cannot trace a process: %v", err)
	}
	pid := cmd.Process.Pid
	// Further writes to a file that is no longer empty are the same step.
	look := func() []string {
		return describeFiles(func(info fs.FileInfo) string { return fmt.Sprint(info.Size() > 0, inodeOf(info)) })
	}
	for last := look(); ; {
		var status unix.WaitStatus
		thread, err := unix.Wait4(-pid, &status, unix.WALL, nil)
		if errors.Is(err, unix.ECHILD) {
			return killed
		}
		if err != nil || !status.Stopped() {
			continue
		}
		if now := look(); !killed && !slices.Equal(now, last) {
			last, changes = now, changes-1
			killed = changes == 0 && unix.Kill(pid, unix.SIGKILL) == nil
		}
		signal := status.StopSignal()
		if signal == unix.SIGTRAP || signal == unix.SIGSTOP {
			signal = 0
		}
		// These fail only for a thread that has just ended.
		_ = unix.PtraceSetOptions(thread, unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_EXITKILL)
		_ = unix.PtraceSyscall(thread, int(signal))
	}
}
