package sandbox

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Reboot does to the node what a reboot does: processes, pod namespaces, links
// and rules go, and the boot ID changes. Files and the outside stay.
func (n *Node) Reboot() {
	n.t.Helper()
	for pid := range n.processes() {
		_ = unix.Kill(pid, unix.SIGKILL) // it may have ended by itself
	}
	n.Must(deleteLinks(func(l netlink.Link) bool { return l.Type() != "device" && l.Attrs().Name != Uplink }))
	pods, err := filepath.Glob(netnsDir + "/cni-*")
	n.Must(err)
	for _, path := range pods {
		_ = unix.Unmount(path, unix.MNT_DETACH) // a test may have left a plain file
		n.Must(os.Remove(path))
	}
	n.FlushRules()
	n.Must(newBootID())
}

// FlushRules removes every packet filter rule, as a firewall that reloads does.
func (n *Node) FlushRules() {
	n.t.Helper()
	conn, err := nftables.New()
	n.Must(err)
	conn.FlushRuleset()
	n.Must(conn.Flush())
	for _, program := range []string{"iptables", "ip6tables"} {
		if version, _ := exec.Command(program, "--version").Output(); !strings.Contains(string(version), "legacy") {
			continue
		}
		for _, table := range []string{"filter", "nat"} {
			n.Exec(program, "-t", table, "-F")
			n.Exec(program, "-t", table, "-X")
		}
	}
}
