package lab

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cni-backstop/backstop/test/internal/need"
)

const cgroupMount = "/sys/fs/cgroup"

// cgroups are the subtrees that a node sees as its roots, one per hierarchy.
type cgroups struct {
	// version is "v1" or "v2".
	version string
	roots   []string
	// homes are where the node's processes live.
	homes []string
}

func newCgroups(t testing.TB, forceV2 bool) cgroups {
	t.Helper()
	self, err := os.ReadFile("/proc/self/cgroup")
	check(t, err)
	unified := cgroupMount
	_, err = os.Stat(filepath.Join(cgroupMount, "cgroup.controllers"))
	hybrid := err != nil
	if hybrid {
		unified = filepath.Join(cgroupMount, "unified")
	}

	c := cgroups{version: "v1"}
	for line := range strings.Lines(string(self)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		controllers, path := strings.TrimPrefix(fields[1], "name="), fields[2]
		hierarchy := filepath.Join(cgroupMount, controllers)
		if controllers == "" {
			hierarchy = unified
		}
		parent, ok := ownCgroup(hierarchy, path)
		switch {
		case !ok:
		case hybrid && !forceV2:
			c.roots = append(c.roots, makeCgroup(t, parent))
		case controllers == "":
			if !hybrid {
				parent = delegatingAncestor(t, parent)
			}
			root := makeCgroup(t, parent)
			return cgroups{version: "v2", roots: []string{root}, homes: []string{filepath.Join(root, "init")}}
		}
	}
	if len(c.roots) == 0 {
		need.Skip(t, "a real node needs a cgroup hierarchy under %s", cgroupMount)
	}
	c.homes = c.roots
	return c
}

// favour gives the node several times another's share of the processors, where it can.
func (c cgroups) favour() {
	for _, root := range c.roots {
		for name, value := range map[string]string{"cpu.shares": "8192", "cpu.weight": "800"} {
			_ = os.WriteFile(filepath.Join(root, name), []byte(value), 0o644) // Only one hierarchy has one of them.
		}
	}
}

// ownCgroup finds the caller's cgroup, so that its limits hold for the node too.
// A container may have that cgroup mounted as the root of the hierarchy.
func ownCgroup(hierarchy, path string) (string, bool) {
	for _, dir := range []string{filepath.Join(hierarchy, path), hierarchy} {
		if _, err := os.Stat(dir); err == nil {
			return dir, true
		}
	}
	return "", false
}

// delegatingAncestor returns the nearest v2 cgroup whose children get the cpu and
// memory controllers. The caller's own holds processes, and so cannot hand any down.
func delegatingAncestor(t testing.TB, dir string) string {
	t.Helper()
	for ; strings.HasPrefix(dir, cgroupMount); dir = filepath.Dir(dir) {
		data, _ := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
		if enabled := strings.Fields(string(data)); slices.Contains(enabled, "cpu") && slices.Contains(enabled, "memory") {
			return dir
		}
	}
	need.Skip(t, "a real node needs the cpu and memory controllers: echo +cpu +memory >%s/cgroup.subtree_control", cgroupMount)
	return ""
}

func makeCgroup(t testing.TB, parent string) string {
	t.Helper()
	dir, err := os.MkdirTemp(parent, "backstop-lab-")
	if err != nil {
		need.Skip(t, "a real node needs a cgroup of its own: %v", err)
	}
	t.Cleanup(func() {
		Eventually(t, time.Minute, "the node's cgroup is removed", func() error { return removeCgroup(dir) })
	})
	// A new v1 cpuset takes no process until it has CPUs and memory nodes.
	if strings.HasPrefix(dir, cgroupMount+"/cpuset/") {
		for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
			value, err := os.ReadFile(filepath.Join(parent, name))
			check(t, err)
			check(t, os.WriteFile(filepath.Join(dir, name), value, 0o644))
		}
	}
	return dir
}

func removeCgroup(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeCgroup(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(err, os.Remove(dir))
}

// joining returns a command line that joins the cgroups and then becomes args.
func joining(dirs, args []string) []string {
	const script = `while [ "$1" != -- ]; do echo 0 >"$1/cgroup.procs" || exit; shift; done; shift; exec "$@"`
	return slices.Concat([]string{"sh", "-c", script, "sh"}, dirs, []string{"--"}, args)
}
