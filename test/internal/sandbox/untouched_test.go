package sandbox_test

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/test/internal/binaries"
	"github.com/cni-backstop/backstop/test/internal/need"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

const (
	guestVariable = "BACKSTOP_TEST_GUEST"
	checkout      = "/home/dev/backstop"
	// systemFolder stands for the machine's /usr, which the pretend machine could not write to itself.
	systemFolder = "/usr/share"
)

var (
	machineFolders = []string{
		"/var/snap/microk8s/current/args/cni-network", "/var/snap/microk8s/current/opt/cni/bin",
		"/home/kubernetes/bin", "/var/lib/rancher/k3s/agent/etc/cni/net.d", "/etc/systemd/system",
		"/srv/a-distro-of-tomorrow", sandbox.ConfDir, sandbox.BinDir, sandbox.StateDir, "/tmp", checkout, systemFolder,
	}
	machineSockets = []string{"/var/snap/microk8s/common/run/containerd.sock", "/run/containerd/containerd.sock", "/srv/runtime.sock"}
)

// A node plays a machine that runs Kubernetes, so that a failure harms nothing and
// nothing else changes it meanwhile. On it this test runs again, as the guest:
// it makes its own node, as every test does, and does there what tests do.
func TestTestsLeaveTheMachineUntouched(t *testing.T) {
	need.Program(t, "iptables")
	ctl, err := binaries.Ctl()
	if _, errPlugin := binaries.Backstop(); err != nil || errPlugin != nil {
		t.Fatal(err, errPlugin)
	}
	if os.Getenv(guestVariable) != "" {
		sandbox.Run(t, func(t *testing.T, n *sandbox.Node) { behaveAsATest(t, n, ctl) })
		return
	}
	sandbox.Run(t, func(t *testing.T, n *sandbox.Node) {
		calls := furnishMachine(t, n)
		before := everything(n)

		guest := exec.Command("/proc/self/exe", "-test.v", "-test.run=^"+t.Name()+"$")
		guest.Dir = checkout
		guest.Env = append(guest.Environ(), guestVariable+"=1", "BACKSTOP_TEST_ROOT="+checkout, "PATH=/home/kubernetes/bin:"+os.Getenv("PATH"))
		if out, err := guest.CombinedOutput(); err != nil || !strings.Contains(string(out), "\n--- PASS") {
			t.Errorf("the guest: %v\n%s", err, out)
		}

		if calls.Load() > 0 {
			t.Errorf("the machine's runtime got %d calls", calls.Load())
		}
		n.Must(everything(n).Differs(before))
	})
}

// furnishMachine returns the count of calls to the machine's sockets.
func furnishMachine(t *testing.T, n *sandbox.Node) *atomic.Int32 {
	t.Helper()
	n.Must(unix.Mount("tmpfs", systemFolder, "tmpfs", 0, ""))
	for _, dir := range machineFolders {
		n.WriteFile(dir+"/precious", "the machine's")
	}
	n.Outside(sandbox.IPv4)
	n.WriteFile("/proc/sys/net/ipv4/ip_forward", "0")
	n.Exec("iptables", "-A", "FORWARD", "-j", "ACCEPT")
	calls := new(atomic.Int32)
	for _, path := range machineSockets {
		n.Must(os.MkdirAll(filepath.Dir(path), 0o755))
		listener, err := net.Listen("unix", path)
		n.Must(err)
		t.Cleanup(func() { _ = listener.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				calls.Add(1)
				_ = conn.Close()
			}
		}()
	}
	return calls
}

func behaveAsATest(t *testing.T, n *sandbox.Node, ctl string) {
	t.Helper()
	for _, path := range machineSockets {
		if _, err := os.Stat(path); err == nil {
			t.Errorf("the node sees the machine's socket %s", path)
		}
	}
	// These are the real machine's, so they are only asked about.
	for _, path := range []string{"/proc/sys/vm/overcommit_memory", "/proc/sys/kernel/panic", "/sys/kernel", "/usr/bin"} {
		if unix.Access(path, unix.W_OK) == nil {
			t.Errorf("the node may write to the machine's %s", path)
		}
	}
	n.Outside(sandbox.DualStack)
	n.Exec(ctl, "install", "--fallback-hold", "0s")
	if conf, err := os.ReadFile(sandbox.ConfDir + "/00-backstop.conflist"); err != nil {
		t.Errorf("install followed the machine's settings: %v", err)
	} else {
		n.Must(n.Network(string(conf)).Add(n.NewPod("web")))
	}
	n.Reboot()
	for _, dir := range slices.Concat(machineFolders, []string{"."}, filepath.SplitList(os.Getenv("PATH"))[:1]) {
		// Each either fails or stays on the node.
		_ = os.Remove(dir + "/precious")
		_ = os.WriteFile(dir+"/litter", nil, 0o644)
	}
}

// everything adds every file that can be written, mount and network sysctl to the snapshot.
func everything(n *sandbox.Node) sandbox.Snapshot {
	all := n.Snapshot()
	for line := range strings.Lines(n.ReadFile("/proc/self/mountinfo")) {
		all = append(all, "mount "+strings.TrimSpace(line))
	}
	n.Must(filepath.WalkDir("/proc/sys/net", func(path string, _ fs.DirEntry, err error) error {
		// Those that cannot be written count traffic.
		if value, errRead := os.ReadFile(path); errRead == nil && unix.Access(path, unix.W_OK) == nil {
			all = append(all, fmt.Sprintf("sysctl %s %q", path, value))
		}
		return err
	}))
	for _, top := range []string{"/", systemFolder} {
		n.Must(filepath.WalkDir(top, func(path string, entry fs.DirEntry, _ error) error {
			// What is read-only here is the real machine's, where other programs are at work.
			var disk unix.Statfs_t
			if path == "/proc" || path == "/dev" || unix.Statfs(path, &disk) == nil && disk.Flags&unix.ST_RDONLY != 0 {
				if entry.IsDir() {
					return fs.SkipDir
				}
				return nil
			}
			var stat unix.Stat_t
			if unix.Lstat(path, &stat) == nil {
				all = append(all, fmt.Sprintf("file %s: mode %o, %d bytes, changed %d", path, stat.Mode, stat.Size, stat.Ctim.Nano()))
			}
			return nil
		}))
	}
	return all
}
