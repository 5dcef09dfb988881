package sandbox

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	bootIDSource = "/etc/.sandbox-boot-id"
	// machineView is where a shadowed folder keeps the machine's own.
	machineView = ".machine"
)

// init turns the program into PID 1 of a node, before any test or main runs.
func init() {
	stage := os.Getenv(stageVariable)
	if os.Getpid() != 1 || (stage != stageInit && stage != stageProbe) {
		return
	}
	status, err := 0, boot()
	if err == nil && stage == stageInit {
		status, err = supervise()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "make a node:", err)
		status = 1
	}
	os.Exit(status)
}

// supervise runs the program, and reaps orphans as a real init does.
func supervise() (int, error) {
	if err := os.Setenv(stageVariable, stageNode); err != nil {
		return 0, err
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	child, err := syscall.ForkExec(self, os.Args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
	if err != nil {
		return 0, err
	}
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return 0, err
		}
		if pid == child {
			return status.ExitStatus(), nil
		}
	}
}

func boot() error {
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE); err != nil {
		return err
	}
	if err := mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC); err != nil {
		return err
	}
	for _, step := range []func() error{mountFolders, mountSys, mountBootID, loopbackUp} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func mountFolders() error {
	// backstopctl follows these to the machine's own plugin folder and API server.
	hidden := []string{"cni", "containerd", "crio", "k0s", "kops", "kubernetes", "rancher"}
	isNeutral := func(path string) bool { return !slices.Contains(hidden, filepath.Base(path)) }
	err := errors.Join(shadow("/run", holdsProgram), shadow("/var/lib", holdsProgram), shadow("/etc", isNeutral), shadow("/opt", isNeutral))
	if err != nil {
		return err
	}
	return errors.Join(os.MkdirAll(ConfDir, 0o755), os.MkdirAll(BinDir, 0o755), os.MkdirAll(netnsDir, 0o755))
}

// holdsProgram keeps a checkout under, say, /var/lib/jenkins in sight.
func holdsProgram(path string) bool {
	self, _ := os.Executable()
	return slices.ContainsFunc([]string{self, os.Getenv("PWD"), os.TempDir()}, func(needed string) bool {
		return strings.HasPrefix(needed+"/", path+"/")
	})
}

// shadow covers dir with a folder in memory that links to the entries to keep.
// That gives a node /etc/cni without making the folder on the machine.
func shadow(dir string, keep func(path string) bool) error {
	original, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer original.Close()
	names, err := original.Readdirnames(0)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !keep(filepath.Join(dir, name)) })
	if len(names) == 0 {
		return mount("tmpfs", dir, "tmpfs", 0)
	}
	const staging = "/sys" // any folder would do: it is covered only for a moment
	view := filepath.Join(staging, machineView)
	if err := mount("tmpfs", staging, "tmpfs", 0); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(view, 0o755), mount(dir, view, "", unix.MS_BIND|unix.MS_REC)); err != nil {
		return err
	}
	for _, name := range names {
		target, err := os.Readlink(filepath.Join(dir, name))
		if err != nil {
			target = filepath.Join(machineView, name)
		}
		if err := os.Symlink(target, filepath.Join(staging, name)); err != nil {
			return err
		}
	}
	return mount(staging, dir, "", unix.MS_MOVE)
}

// mountSys makes /sys/class/net show the node's links, and keeps the cgroups.
func mountSys() error {
	const staging = "/run/.sys"
	if err := os.Mkdir(staging, 0o755); err != nil {
		return err
	}
	if err := mount("sysfs", staging, "sysfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC); err != nil {
		return err
	}
	if err := mount("/sys/fs/cgroup", staging+"/fs/cgroup", "", unix.MS_BIND|unix.MS_REC); err != nil {
		return err
	}
	return errors.Join(mount(staging, "/sys", "", unix.MS_MOVE), os.Remove(staging))
}

func mountBootID() error {
	if err := newBootID(); err != nil {
		return err
	}
	return mount(bootIDSource, "/proc/sys/kernel/random/boot_id", "", unix.MS_BIND)
}

func newBootID() error {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	return os.WriteFile(bootIDSource, fmt.Appendf(nil, "%x-%x-%x-%x-%x\n", id[:4], id[4:6], id[6:8], id[8:10], id[10:]), 0o644)
}

func loopbackUp() error {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return netlink.LinkSetUp(lo)
}

func mount(source, target, kind string, flags uintptr) error {
	options := ""
	if kind == "tmpfs" {
		options = "mode=0755"
	}
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}
