package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

// There is no systemd, and no registry to pull from. vfs is the storage that
// CRI-O and the distribution's skopeo agree on.
const crioConfig = `[crio]
storage_driver = "vfs"
[crio.runtime]
cgroup_manager = "cgroupfs"
default_runtime = "runc"
pinns_path = %q
irqbalance_config_restore_file = "disable"
enable_criu_support = false
[crio.runtime.runtimes.runc]
runtime_path = "` + crioRunc + `"
monitor_path = %q
monitor_cgroup = "pod"
[crio.image]
pause_image = "` + BusyboxImage + `"
pause_command = ""
[crio.nri]
enable_nri = false
`

// Lowering an OOM score needs a capability that CI machines may lack. CRI-O has
// no restrict_oom_score_adj, so this script does the same before it runs runc.
const (
	crioRunc       = "/run/lab/runc"
	crioRuncScript = `#!/bin/sh
for argument; do
	[ "$previous" != --bundle ] || sed -i 's/"oomScoreAdj": *-[0-9]*/"oomScoreAdj": 0/' "$argument/config.json"
	previous=$argument
done
exec %q "$@"
`
)

type crio struct{}

func (crio) socket() string { return "/run/crio/crio.sock" }

func (crio) configure(t testing.TB, n *Node) {
	t.Helper()
	lookPath(t, "skopeo")
	pinns := lookPath(t, filepath.Join(filepath.Dir(n.daemon), "pinns"))
	n.Remove(t, "/etc/containerd")
	n.WriteFile(t, "/etc/crio/crio.conf.d/10-lab.conf", fmt.Sprintf(crioConfig, pinns, lookPath(t, "conmon")))
	n.Run(t, "sh", "-ec", `printf %s "$1" >"$0"; chmod +x "$0"`, crioRunc, fmt.Sprintf(crioRuncScript, lookPath(t, "runc")))
	// The kubelet sets a limit for each size of huge page that it sees, and CRI-O
	// fails a container on a machine that lacks that controller.
	n.Run(t, "sh", "-c", `[ ! -d "$0" ] || mount -t tmpfs tmpfs "$0"`, "/sys/kernel/mm/hugepages")
}

func (crio) importImage(t testing.TB, n *Node, archive, name string) {
	t.Helper()
	n.Run(t, "skopeo", "copy", "--quiet", "oci-archive:"+archive,
		"containers-storage:[vfs@/var/lib/containers/storage+/run/containers/storage]"+name)
}

// loaded reads CRI-O's log, since no API tells. It names the default network
// after each reload, unless its configuration pins one.
func (crio) loaded(_ context.Context, n *Node, network string) error {
	log, err := os.ReadFile(filepath.Join(n.logDir, "crio.log"))
	if err != nil {
		return err
	}
	log = log[max(0, bytes.LastIndex(log, []byte("Starting CRI-O"))):]
	defaults := regexp.MustCompile(`Updated default CNI network name to ([\w.-]+)`).FindAllSubmatch(log, -1)
	if len(defaults) == 0 {
		if !bytes.Contains(log, []byte("Found CNI network "+network+" ")) {
			return errors.New("it has not found it")
		}
	} else if last := string(defaults[len(defaults)-1][1]); last != network {
		return fmt.Errorf("it has %s", last)
	}
	return nil
}
