// Package sandbox makes throw-away nodes. A node is this same program, run
// again in new network, mount and PID namespaces, as root or through a user
// namespace. Its root is its own, in memory, and everything in it ends with the
// program. Of the machine's files it sees only programs and the checkout, read-only.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/need"
)

const (
	stageVariable = "BACKSTOP_TEST_STAGE"
	testVariable  = "BACKSTOP_TEST_NAME"

	stageInit  = "init"  // PID 1 of a node, which then starts stageNode
	stageProbe = "probe" // PID 1 of a node that only shows that it can be made
	stageNode  = "node"
)

// Run runs body on a fresh node, in parallel with other tests; do not call
// t.Parallel as well. A test or subtest calls it once. The test's code outside
// body runs both here and on the node, so ask package binaries for what body
// needs before calling Run: the node has no network to fetch modules with.
func Run(t *testing.T, body func(t *testing.T, n *Node)) {
	t.Helper()
	if Inside() {
		if os.Getenv(testVariable) != t.Name() {
			t.Fatal("sandbox.Run was called on another test's node")
		}
		body(t, &Node{t: t})
		return
	}
	t.Parallel()
	if err := available(); err != nil {
		need.Skip(t, "%v", err)
	}
	cmd := command(stageInit, testArgs(t.Name()))
	cmd.Env = append(cmd.Env, testVariable+"="+t.Name())
	out, err := cmd.CombinedOutput()
	report(t, string(out), err)
}

func report(t *testing.T, out string, err error) {
	t.Helper()
	// The node's own verdict lines must not be taken for this process's.
	quoted := "| " + strings.ReplaceAll(strings.TrimSpace(out), "\n", "\n| ")
	switch {
	case err != nil:
		t.Fatalf("on the node: %v\n%s", err, quoted)
	case strings.Contains(out, "--- SKIP: "+t.Name()+" "):
		need.Skip(t, "on the node:\n%s", quoted)
	case !strings.Contains(out, "--- PASS: "+t.Name()+" "):
		t.Fatalf("the test did not run on the node:\n%s", quoted)
	default:
		t.Logf("on the node:\n%s", quoted)
	}
}

// testArgs selects one test, and keeps the flags that are not go test's own.
func testArgs(name string) []string {
	levels := strings.Split(name, "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	args := []string{"-test.v", "-test.run=" + strings.Join(levels, "/")}
	for _, arg := range os.Args[1:] {
		if !strings.HasPrefix(arg, "-test.") || strings.HasPrefix(arg, "-test.timeout=") || strings.HasPrefix(arg, "-test.short") {
			args = append(args, arg)
		}
	}
	return args
}

// Enter is Run for a program. Outside a node it runs the program again on one,
// and exits with its status. On the node it returns, and a failure of the Node
// ends the program with status 1.
func Enter() *Node {
	if Inside() {
		return &Node{t: program{}}
	}
	err := available()
	if err == nil {
		cmd := command(stageInit, os.Args[1:])
		cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
		err = cmd.Run()
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(exit.ExitCode())
	}
	if err != nil {
		program{}.Fatalf("%v", err)
	}
	os.Exit(0)
	return nil
}

type program struct{}

func (program) Helper() {}

func (program) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "FAILED: "+format+"\n", args...)
	os.Exit(1)
}

// Inside reports whether this process runs on a node. A Node rewrites /etc/cni
// and ends processes, so a stray variable must not be enough to get one.
func Inside() bool {
	if os.Getenv(stageVariable) != stageNode || os.Getppid() != 1 {
		return false
	}
	_, err := os.Stat(bootIDSource)
	return err == nil
}

var available = sync.OnceValue(func() error {
	if out, err := command(stageProbe, nil).CombinedOutput(); err != nil {
		detail := strings.TrimSpace(err.Error() + " " + string(out))
		return errors.New("needs Linux 5.12, and root or user namespaces, to make a throw-away node: " + detail)
	}
	return nil
})

func command(stage string, args []string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Args[0] = os.Args[0]
	cmd.Env = append(os.Environ(), stageVariable+"="+stage, "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		Pdeathsig:  syscall.SIGKILL,
	}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return cmd
}
