// Package lab runs real nodes for tests: containerd or CRI-O, and Kubernetes on top of it.
//
// A node has its own network, mount, PID, UTS, IPC and cgroup namespaces and no
// link to the outside. Its /etc, /opt, /run, /var/lib, /var/log and /var/tmp are its own;
// everything else, the test's temporary folders included, is the machine's, and read-only.
// It ends with the test that started it.
package lab

import (
	"bufio"
	"bytes"
	"cmp"
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cni-backstop/backstop/test/internal/need"
)

// The node's CNI folders. Both start empty.
const (
	ConfDir = "/etc/cni/net.d"
	BinDir  = "/opt/cni/bin"
)

//go:embed boot.sh
var bootScript string

// Options describe a node. The zero value runs the containerd found in PATH.
type Options struct {
	// Name is the host name, by default "node1".
	Name string
	// Containerd is the path of the daemon. Its shim and ctr lie beside it.
	Containerd string
	// CRIO is the path of a crio to run in containerd's place. Its pinns lies beside it.
	CRIO string
	// CRIConfig is TOML that continues the CRI plugin's table in a version 2 config.
	CRIConfig string
	// Path lists folders to put first in the node's PATH.
	Path []string
	// Overlays lists folders beside /etc, /opt and /var/tmp that the node may change.
	Overlays []string
	// CgroupV2 shows the node the unified hierarchy alone even where the machine
	// keeps its controllers in v1. Such a node can run no container.
	CgroupV2 bool
}

// Node is a running node.
type Node struct {
	Name string
	// IP and PodCIDR, the range meant for its provider, are set on a node of a [Cluster].
	IP, PodCIDR string
	// CRI is connected to the node's runtime.
	CRI cri.RuntimeServiceClient

	opts                     Options
	pid                      int
	cgroups                  cgroups
	logDir                   string
	engine                   engine
	daemon                   string
	images                   cri.ImageServiceClient
	stopRuntime, stopKubelet func()
}

// Start boots a node and its runtime, with the image [BusyboxImage] loaded.
// It skips the test where the machine cannot run one.
func Start(t testing.TB, opts Options) *Node {
	t.Helper()
	daemon := lookPath(t, cmp.Or(opts.CRIO, opts.Containerd, "containerd"))
	opts.Path = append(slices.Clone(opts.Path), filepath.Dir(daemon))
	n := Boot(t, opts)
	n.daemon, n.engine = daemon, containerd{}
	if n.IsCRIO() {
		n.engine = crio{}
	}
	n.setUpRuntime(t)
	return n
}

// Boot is [Start] without a runtime.
func Boot(t testing.TB, opts Options) *Node {
	t.Helper()
	requireMachine(t)
	n := &Node{Name: cmp.Or(opts.Name, "node1"), opts: opts, logDir: t.TempDir(), cgroups: newCgroups(t, opts.CgroupV2)}
	n.startInit(t)
	t.Cleanup(func() {
		if t.Failed() {
			n.reportLogs(t)
		}
	})
	return n
}

func (n *Node) startInit(t testing.TB) {
	t.Helper()
	args := []string{"unshare", "--cgroup", "sh", "-c", bootScript, "lab-init", n.Name, n.logDir, n.cgroups.version, "/etc", "/opt", "/var/tmp"}
	args = joining(n.cgroups.roots, append(args, n.opts.Overlays...))
	pid1 := exec.Command(args[0], args[1:]...)
	pid1.Env, pid1.Dir = n.environ(), "/"
	pid1.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID |
			syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
	}
	var stderr bytes.Buffer
	pid1.Stderr = &stderr
	lifeline, err := pid1.StdinPipe()
	check(t, err)
	stdout, err := pid1.StdoutPipe()
	check(t, err)
	if err := pid1.Start(); err != nil {
		need.Skip(t, "cannot make the namespaces of a node: %v", err)
	}
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		t.Fatalf("boot %s: %v: %s", n.Name, pid1.Wait(), &stderr)
	}
	n.pid = pid1.Process.Pid
	t.Cleanup(func() {
		_ = lifeline.Close()
		if err := pid1.Wait(); err != nil {
			t.Errorf("shut down %s: %v: %s", n.Name, err, &stderr)
		}
	})
}

func (n *Node) environ() []string {
	path := append(slices.Clone(n.opts.Path), "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
	return []string{"HOME=/run/lab", "TMPDIR=/run/lab/tmp", "PATH=" + strings.Join(path, ":")}
}

// reportLogs shows how each daemon's log ends. With LAB_LOGS=DIR it also keeps them whole.
func (n *Node) reportLogs(t testing.TB) {
	const tailLines = 15
	logs, _ := filepath.Glob(filepath.Join(n.logDir, "*.log"))
	for _, path := range logs {
		data, _ := os.ReadFile(path)
		lines := strings.Split(strings.TrimSpace(string(data)), "\n")
		tail := lines[max(0, len(lines)-tailLines):]
		t.Logf("%s: the end of %s:\n%s", n.Name, filepath.Base(path), strings.Join(tail, "\n"))
	}
	if dir := os.Getenv("LAB_LOGS"); dir != "" {
		if err := os.CopyFS(filepath.Join(dir, t.Name(), n.Name), os.DirFS(n.logDir)); err != nil {
			t.Logf("keep the logs of %s: %v", n.Name, err)
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
