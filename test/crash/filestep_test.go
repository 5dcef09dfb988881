package crash_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// A fileStep is a system call on a file or a folder.
type fileStep struct {
	verb, path string
	needsSpace bool
}

func (s fileStep) String() string { return s.verb + " " + s.path }

// fileCall says where a system call names its file: fd and name are the numbers
// of arguments, from 1, or 0 if it has none.
type fileCall struct {
	verb       string
	fd, name   int
	needsSpace bool
}

// fileCalls are all that package os and x/sys/unix use on files, bar close.
var fileCalls = map[uint64]fileCall{
	unix.SYS_OPENAT:     {"open", 1, 2, false},
	unix.SYS_OPENAT2:    {"open", 1, 2, false},
	unix.SYS_NEWFSTATAT: {"stat", 1, 2, false},
	unix.SYS_STATX:      {"stat", 1, 2, false},
	unix.SYS_FSTAT:      {"fstat", 1, 0, false},
	unix.SYS_STATFS:     {"statfs", 0, 1, false},
	unix.SYS_FSTATFS:    {"statfs", 1, 0, false},
	unix.SYS_FACCESSAT:  {"access", 1, 2, false},
	unix.SYS_FACCESSAT2: {"access", 1, 2, false},
	unix.SYS_READLINKAT: {"readlink", 1, 2, false},
	unix.SYS_READ:       {"read", 1, 0, false},
	unix.SYS_PREAD64:    {"read", 1, 0, false},
	unix.SYS_GETDENTS64: {"list", 1, 0, false},
	unix.SYS_FLOCK:      {"lock", 1, 0, false},
	unix.SYS_FCNTL:      {"lock", 1, 0, false},
	unix.SYS_UNLINKAT:   {"remove", 1, 2, false},
	unix.SYS_FCHMOD:     {"chmod", 1, 0, false},
	unix.SYS_FCHMODAT:   {"chmod", 1, 2, false},
	unix.SYS_UTIMENSAT:  {"touch", 1, 2, false},
	unix.SYS_FTRUNCATE:  {"truncate", 1, 0, false},

	unix.SYS_WRITE:           {"write", 1, 0, true},
	unix.SYS_WRITEV:          {"write", 1, 0, true},
	unix.SYS_PWRITE64:        {"write", 1, 0, true},
	unix.SYS_SENDFILE:        {"write", 1, 0, true},
	unix.SYS_COPY_FILE_RANGE: {"write", 3, 0, true},
	unix.SYS_FALLOCATE:       {"allocate", 1, 0, true},
	unix.SYS_FSYNC:           {"sync", 1, 0, true},
	unix.SYS_FDATASYNC:       {"sync", 1, 0, true},
	unix.SYS_MKDIRAT:         {"mkdir", 1, 2, true},
	unix.SYS_RENAMEAT:        {"rename to", 3, 4, true},
	unix.SYS_RENAMEAT2:       {"rename to", 3, 4, true},
	unix.SYS_LINKAT:          {"link", 3, 4, true},
	unix.SYS_SYMLINKAT:       {"link", 2, 3, true},
}

// notOurs are the files of Go's runtime, and the standard streams.
var notOurs = []string{"/dev", "/sys/kernel", "/sys/fs/cgroup", "/proc/self/cgroup", "/proc/self/mountinfo", "/etc/localtime"}

// fileStep reads the call's arguments from the stopped thread.
func (c systemCall) fileStep(thread int) (step fileStep, ok bool) {
	kind, ok := fileCalls[c.number]
	if !ok || c.number == unix.SYS_FCNTL && !slices.Contains([]uint64{unix.F_OFD_GETLK, unix.F_OFD_SETLK, unix.F_OFD_SETLKW}, c.args[1]) {
		return step, false
	}
	step = fileStep{verb: kind.verb, needsSpace: kind.needsSpace}
	if c.number == unix.SYS_OPENAT && c.args[2]&unix.O_CREAT != 0 {
		step.verb = "create"
	}
	if kind.name != 0 {
		step.path = peekString(thread, c.args[kind.name-1])
	}
	if !filepath.IsAbs(step.path) && kind.fd != 0 {
		dir, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", thread, int32(c.args[kind.fd-1]))) // A pipe's is not absolute.
		step.path = filepath.Join(dir, step.path)
	}
	if step.verb == "create" {
		_, err := os.Lstat(step.path)
		step.needsSpace = err != nil
	}
	// What was opened as /proc/self shows as /proc/PID.
	if parts := strings.SplitN(step.path, "/", 4); len(parts) == 4 && parts[1] == "proc" && isThreadOf(parts[2], thread) {
		step.path = "/proc/self/" + parts[3]
	}
	return step, filepath.IsAbs(step.path) && !slices.ContainsFunc(notOurs, func(dir string) bool { return within(step.path, dir) })
}

func isThreadOf(pid string, thread int) bool {
	return unix.Access(fmt.Sprintf("/proc/%s/task/%d", pid, thread), unix.F_OK) == nil
}

func peekString(thread int, address uint64) string {
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", thread))
	if err != nil {
		return "" // The thread has just ended.
	}
	defer memory.Close()
	buffer := make([]byte, unix.PathMax)
	_, _ = memory.ReadAt(buffer, int64(address)) // It stops short at the end of a mapping.
	text, _, _ := bytes.Cut(buffer, []byte{0})
	return string(text)
}

func within(path, dir string) bool { return strings.HasPrefix(path+"/", dir+"/") }

// A fault is an error that strikes at one step, and the later steps that it also fails.
type fault struct {
	name  string
	errno unix.Errno
	lasts func(first, later fileStep) bool
}

var (
	glitch     = fault{"EIO once", unix.EIO, func(_, _ fileStep) bool { return false }}
	forbidden  = fault{"EACCES on that path", unix.EACCES, func(first, later fileStep) bool { return within(later.path, first.path) }}
	fullDisk   = fault{"ENOSPC from then on", unix.ENOSPC, func(_, later fileStep) bool { return later.needsSpace && within(later.path, "/var/lib") }}
	brokenDisk = fault{"EIO from then on", unix.EIO, func(_, later fileStep) bool { return within(later.path, "/var/lib") }}

	faults = []fault{glitch, forbidden, fullDisk, brokenDisk}
)

// An injector fails step number at, counted from 1, and lists the steps up to it.
type injector struct {
	fault
	at    int
	steps []fileStep
	// repeats counts how often each step has come.
	repeats map[fileStep]int
	err     error
}

func (in *injector) hasStruck() bool { return in.at > 0 && len(in.steps) == in.at }

// isMoreOfTheSame passes over all but the first few of the hundreds of steps that
// copy a binary, wait for a lock, or go through buckets that hold no debt.
func (in *injector) isMoreOfTheSame(step fileStep) bool {
	most := 12
	switch _, notBucket := strconv.Atoi(filepath.Base(step.path)); {
	case within(step.path, sandbox.StateDir+"/gone"):
		step.path, most = "a tombstone", 4
	case notBucket == nil && isEmpty(step.path):
		step.path, most = "an empty bucket", 2
	case isBinary(step.path):
		most = 3
	}
	in.repeats[step]++
	return in.repeats[step] > most
}

func isEmpty(dir string) bool {
	entries, _ := os.ReadDir(dir) // It may be absent.
	return len(entries) == 0
}

func isBinary(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() > 1<<20
}

func (in *injector) before(thread int, call systemCall) {
	step, ok := call.fileStep(thread)
	if !ok {
		return
	}
	fails := in.hasStruck() && in.lasts(in.steps[in.at-1], step)
	if !in.hasStruck() && !in.isMoreOfTheSame(step) {
		in.steps = append(in.steps, step)
		fails = in.hasStruck()
	}
	// From access, EACCES is the answer "no", and not a failure to answer.
	if fails && (step.verb != "access" || in.errno != unix.EACCES) {
		if err := failCall(thread, in.errno); err != unix.ESRCH && err != nil { //nolint:errorlint // A bare errno: the thread has just ended.
			in.err = err
		}
	}
}
