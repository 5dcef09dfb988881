package crash_test

import (
	"errors"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/test/internal/need"
)

// harmless lists the system calls that change neither the disk nor the kernel's
// networks. Every other call is a step, so one that the code gains later is
// covered without a change here.
var harmless = []uint64{
	unix.SYS_BIND, unix.SYS_BRK, unix.SYS_CLOCK_GETTIME, unix.SYS_CLONE, unix.SYS_CLOSE, unix.SYS_EPOLL_CREATE1,
	unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_PWAIT, unix.SYS_EVENTFD2, unix.SYS_FACCESSAT, unix.SYS_FACCESSAT2, unix.SYS_FCNTL,
	unix.SYS_FSTAT, unix.SYS_FSTATFS, unix.SYS_FUTEX, unix.SYS_GETDENTS64, unix.SYS_GETEUID, unix.SYS_GETPID,
	unix.SYS_GETPPID, unix.SYS_GETRANDOM, unix.SYS_GETSID, unix.SYS_GETSOCKNAME, unix.SYS_GETSOCKOPT, unix.SYS_GETTID,
	unix.SYS_LSEEK, unix.SYS_MADVISE, unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_NANOSLEEP, unix.SYS_NEWFSTATAT,
	unix.SYS_PIDFD_OPEN, unix.SYS_PIPE2, unix.SYS_PRCTL, unix.SYS_PREAD64, unix.SYS_PRLIMIT64, unix.SYS_READ,
	unix.SYS_READLINKAT, unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK,
	unix.SYS_RT_SIGRETURN, unix.SYS_SCHED_GETAFFINITY, unix.SYS_SCHED_YIELD, unix.SYS_SETNS, unix.SYS_SETSOCKOPT,
	unix.SYS_SIGALTSTACK, unix.SYS_SOCKET, unix.SYS_STATFS, unix.SYS_TGKILL, unix.SYS_UNAME, unix.SYS_WAIT4, unix.SYS_WAITID,
	unix.SYS_RESTART_SYSCALL,
}

// systemCall is the head of the kernel's ptrace_syscall_info.
type systemCall struct {
	op     uint8
	_      [23]byte
	number uint64
	args   [6]uint64
}

func (c systemCall) isStep() bool {
	if c.number == unix.SYS_OPENAT {
		return c.args[2]&(unix.O_CREAT|unix.O_TRUNC) != 0
	}
	return !slices.Contains(harmless, c.number)
}

// continues makes one step of the hundreds of equal writes that copy a binary.
func (c systemCall) continues(previous systemCall) bool {
	return c.number == unix.SYS_WRITE && previous.number == c.number && [3]uint64(previous.args[:]) == [3]uint64(c.args[:])
}

// trace runs cmd, and asks before each step of any of its threads whether to
// kill it there. It reports whether it did.
func trace(t *testing.T, cmd *exec.Cmd, killHere func(thread int, call systemCall) bool) (killed bool) {
	t.Helper()
	previous := map[int]systemCall{}
	status := follow(t, cmd, func(thread int, call systemCall) {
		if !killed && call.isStep() {
			killed = !call.continues(previous[thread]) && killHere(thread, call) && unix.Kill(cmd.Process.Pid, unix.SIGKILL) == nil
			previous[thread] = call
		}
	})
	if !killed && status.ExitStatus() != 0 {
		t.Fatalf("%s failed undisturbed, with status %#x", cmd.Path, status)
	}
	return killed
}

// follow runs cmd to its end, and calls before with each of its threads stopped
// at the start of each system call. The programs that cmd starts run free.
func follow(t *testing.T, cmd *exec.Cmd, before func(thread int, call systemCall)) unix.WaitStatus {
	t.Helper()
	runtime.LockOSThread() // A tracer is a thread.
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true}
	if err := cmd.Start(); err != nil {
		need.Skip(t, "cannot trace a process: %v", err)
	}
	defer func() { _ = cmd.Wait() }() // The loop has taken its status; this frees its pipes.
	for {
		var status unix.WaitStatus
		thread, err := unix.Wait4(-1, &status, unix.WALL|unix.WNOTHREAD, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			t.Fatal(err)
		case !status.Stopped() && thread == cmd.Process.Pid:
			return status
		case !status.Stopped():
			continue
		}
		// These fail only for a thread that has just ended.
		signal := status.StopSignal()
		if signal == unix.SIGTRAP {
			_ = unix.PtraceSetOptions(thread, unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_EXITKILL)
		}
		if call, isEntry := entering(thread); isEntry {
			before(thread, call)
		}
		if signal&^0x80 == unix.SIGTRAP || signal == unix.SIGSTOP {
			signal = 0
		}
		_ = unix.PtraceSyscall(thread, int(signal))
	}
}

func entering(thread int) (call systemCall, isEntry bool) {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(thread),
		unsafe.Sizeof(call), uintptr(unsafe.Pointer(&call)), 0, 0)
	return call, errno == 0 && call.op == unix.PTRACE_SYSCALL_INFO_ENTRY
}
