package lab_test

import (
	"os"
	"strings"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/lab"
)

func TestNodeIsCutOffFromTheMachine(t *testing.T) {
	node := lab.Start(t, lab.Options{})

	const probe = lab.ConfDir + "/lab-probe"
	node.WriteFile(t, probe, "node only")
	if got := node.Run(t, "cat", probe); got != "node only" {
		t.Errorf("the node reads %q from its own file", got)
	}
	if _, err := os.Stat(probe); err == nil {
		t.Errorf("%s reached the machine", probe)
	}
	for _, dir := range []string{t.TempDir(), "/var", "/usr", "/"} {
		if _, err := node.Try("test", "-w", dir); err == nil {
			t.Errorf("the node may write to the machine's %s", dir)
		}
	}
	if routes := node.Run(t, "ip", "route"); routes != "" {
		t.Errorf("the node has a way out:\n%s", routes)
	}

	node.RestartRuntime(t)
	if err := node.NetworkReady(); err == nil || !strings.Contains(err.Error(), "not initialized") {
		t.Errorf("the network of a node with no conf: %v, want it not initialized", err)
	}
}

func TestNodeOnCgroupV2(t *testing.T) {
	node := lab.Start(t, lab.Options{CgroupV2: true})

	if got := node.Run(t, "stat", "--file-system", "--format=%T", "/sys/fs/cgroup"); got != "cgroup2fs\n" {
		t.Errorf("the node's cgroups are on %s", got)
	}
	// A root that holds a process cannot hand controllers down to pods.
	if got := node.Run(t, "cat", "/sys/fs/cgroup/cgroup.procs"); got != "" {
		t.Errorf("the node's root cgroup holds the processes %s", got)
	}
	if got := node.Run(t, "grep", "^0::", "/proc/self/cgroup"); got != "0::/init\n" {
		t.Errorf("a command on the node is in the cgroup %s", got)
	}
	node.Run(t, "cmp", "/sys/fs/cgroup/cgroup.controllers", "/sys/fs/cgroup/cgroup.subtree_control")
}
