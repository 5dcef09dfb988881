package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/test/internal/binaries"
)

// A node's root starts empty and gets what programs need to run. Showing the
// machine's whole root read-only would not do: a runtime's socket takes calls on
// a read-only mount, and a distro's folder would decide what a test finds.
var (
	systemFolders = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/gnu/store"}
	systemFiles   = []string{
		"/etc/alternatives", "/etc/ld.so.cache", "/etc/passwd", "/etc/group", "/etc/nsswitch.conf",
		"/etc/protocols", "/etc/services", "/etc/ethertypes", "/etc/iproute2",
		"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom",
	}
	// Each is a file system of its own, as on many nodes, so a rename between them fails.
	ownMounts  = []string{"/dev", "/etc", "/opt", "/run", "/tmp", "/var/lib"}
	ownFolders = []string{ConfDir, BinDir, netnsDir, "/dev/pts", "/dev/shm", "/home", "/root", "/run/lock", "/var/log", "/var/tmp"}
	ownLinks   = map[string]string{
		"/var/run": "/run", "/dev/ptmx": "pts/ptmx", "/dev/fd": "/proc/self/fd",
		"/dev/stdin": "fd/0", "/dev/stdout": "fd/1", "/dev/stderr": "fd/2",
	}
	// These would name files that the node lacks, or stand in for a flag.
	machineVariables = []string{"TMPDIR", "GOTMPDIR", "KUBECONFIG", "NODE_NAME", "KUBERNETES_SERVICE_HOST", lentVariable, writableVariable}
)

// aside holds loans whose own path may mean something, as /home/kubernetes/bin does.
const aside = "/.machine"

// view is what a node gets of the machine.
type view struct {
	loans []loan
	links map[string]string
}

func makeRoot(self string) error {
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE); err != nil {
		return err
	}
	cwd, err := os.Getwd()
	if err != nil {
		return err
	}
	v := newView(self)
	cwd = v.place(cwd)
	var path []string
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if filepath.IsAbs(dir) {
			path = append(path, v.place(dir))
		}
	}
	held, err := v.borrow()
	if err != nil {
		return err
	}
	if err := leaveMachineRoot(); err != nil {
		return err
	}
	if err := furnish(v.links); err != nil {
		return err
	}
	for _, b := range held {
		if err := b.attach(); err != nil {
			return err
		}
	}
	for _, name := range machineVariables {
		err = errors.Join(err, os.Unsetenv(name))
	}
	return errors.Join(err, os.Chdir(cwd), os.Setenv("PWD", cwd), os.Setenv("HOME", "/root"), os.Setenv("PATH", strings.Join(path, ":")))
}

func newView(self string) *view {
	v := &view{links: map[string]string{}}
	for _, dir := range systemFolders {
		if target, err := os.Readlink(dir); err == nil {
			v.links[dir] = target
		} else {
			v.loans = append(v.loans, loan{source: dir, target: dir})
		}
	}
	checkout, _ := binaries.Root() // a program may run outside one
	for _, path := range slices.Concat(systemFiles, []string{checkout, self}, binaries.Built(), filepath.SplitList(os.Getenv(lentVariable))) {
		if path != "" && !v.shows(path) {
			v.loans = append(v.loans, loan{source: path, target: path})
		}
	}
	for _, dir := range filepath.SplitList(os.Getenv(writableVariable)) {
		if dir != "" {
			v.loans = append(v.loans, loan{source: dir, target: dir, writable: true})
		}
	}
	return v
}

func (v *view) shows(path string) bool {
	holds := func(dir string) bool { return strings.HasPrefix(path+"/", dir+"/") }
	return slices.ContainsFunc(systemFolders, holds) || slices.ContainsFunc(v.loans, func(l loan) bool { return holds(l.target) })
}

// place returns where the node finds a folder of the machine, and lends it if need be.
func (v *view) place(dir string) string {
	if v.shows(dir) {
		return dir
	}
	target := fmt.Sprintf("%s/%d", aside, len(v.loans))
	v.loans = append(v.loans, loan{source: dir, target: target})
	return target
}

// borrow passes over what the machine lacks or the user may not see.
func (v *view) borrow() (held []borrowed, err error) {
	for _, l := range v.loans {
		if _, err := os.Stat(l.source); errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			continue
		}
		b, err := borrow(l)
		if err != nil {
			return nil, err
		}
		held = append(held, b)
	}
	return held, nil
}

// leaveMachineRoot moves to an empty root and lets go of the machine's. A user
// namespace may mount proc and sysfs only while it still sees the machine's.
func leaveMachineRoot() error {
	const (
		staging = "/dev" // any folder would do: it is covered only for a moment
		inert   = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	)
	if err := mount("tmpfs", staging, "tmpfs", 0); err != nil {
		return err
	}
	err := errors.Join(mountNew("proc", staging+"/proc", inert), mountNew("sysfs", staging+"/sys", inert|unix.MS_RDONLY), os.Chdir(staging))
	if err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("change the root: %w", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("let go of the machine's root: %w", err)
	}
	return os.Chdir("/")
}

func furnish(systemLinks map[string]string) (err error) {
	for _, dir := range ownMounts {
		err = errors.Join(err, mountNew("tmpfs", dir, 0))
	}
	for _, dir := range ownFolders {
		err = errors.Join(err, os.MkdirAll(dir, 0o755))
	}
	for _, links := range []map[string]string{ownLinks, systemLinks} {
		for path, target := range links {
			err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.Symlink(target, path))
		}
	}
	return errors.Join(err, os.Chmod("/tmp", 0o777|fs.ModeSticky), mount("devpts", "/dev/pts", "devpts", 0),
		os.WriteFile("/etc/hosts", []byte("127.0.0.1 localhost\n::1 localhost\n"), 0o644))
}

func mountNew(kind, dir string, flags uintptr) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return mount(kind, dir, kind, flags)
}
