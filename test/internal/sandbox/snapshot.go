package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"github.com/vishvananda/netlink"
)

// Snapshot lists what a pod could leave on a node, one sorted line each. A line
// starts with its kind: link, lease, rule, record, debt, retained or process.
type Snapshot []string

// Snapshot looks at the node. Tombstones, logs and the copies of binaries are meant
// to stay, and are left out: "retained" is a pod's hold on a copy.
func (n *Node) Snapshot() Snapshot {
	n.t.Helper()
	all := slices.Concat(n.links(), n.Leases(), n.iptablesRules(), n.nftablesRules(),
		n.files("record", StateDir+"/records"), n.files("debt", StateDir+"/debts"), n.holds())
	for _, command := range n.processes() {
		all = append(all, "process "+command)
	}
	slices.Sort(all)
	return all
}

// Minus returns the lines of s that other lacks, counting repeats.
func (s Snapshot) Minus(other Snapshot) Snapshot {
	rest := slices.Clone(s)
	for _, line := range other {
		if i := slices.Index(rest, line); i >= 0 {
			rest = slices.Delete(rest, i, i+1)
		}
	}
	return rest
}

// Only returns the lines of the given kinds.
func (s Snapshot) Only(kinds ...string) Snapshot {
	return slices.DeleteFunc(slices.Clone(s), func(line string) bool {
		kind, _, _ := strings.Cut(line, " ")
		return !slices.Contains(kinds, kind)
	})
}

func (s Snapshot) String() string { return strings.Join(s, "\n") }

// Differs returns an error that lists what came and went since before, or nil.
func (s Snapshot) Differs(before Snapshot) error {
	var problems []error
	if left := s.Minus(before); len(left) > 0 {
		problems = append(problems, fmt.Errorf("left on the node:\n%s", left))
	}
	if lost := before.Minus(s); len(lost) > 0 {
		problems = append(problems, fmt.Errorf("lost from the node:\n%s", lost))
	}
	return errors.Join(problems...)
}

// MustBeAsBefore ends the test unless the node is as it was.
func (n *Node) MustBeAsBefore(before Snapshot) {
	n.t.Helper()
	n.Must(n.Snapshot().Differs(before))
}

func (n *Node) links() (lines Snapshot) {
	links, err := netlink.LinkList()
	for errors.Is(err, netlink.ErrDumpInterrupted) {
		links, err = netlink.LinkList()
	}
	n.Must(err)
	for _, link := range links {
		lines = append(lines, "link "+link.Attrs().Name+" "+link.Type())
	}
	return lines
}

// Leases lists host-local's and the bridge's leases as "lease PATH CONTAINER".
func (n *Node) Leases() (lines Snapshot) {
	for _, pattern := range []string{"/var/lib/cni/networks/*/*", StateDir + "/leases/*/*"} {
		paths, err := filepath.Glob(pattern)
		n.Must(err)
		for _, path := range paths {
			if _, err := netip.ParseAddr(filepath.Base(path)); err == nil {
				holder, _, _ := strings.Cut(n.ReadFile(path), "\r\n")
				lines = append(lines, "lease "+path+" "+holder)
			}
		}
	}
	return lines
}

func (n *Node) files(kind, dir string) (lines Snapshot) {
	n.Must(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err == nil && !entry.IsDir() {
			lines = append(lines, kind+" "+path)
		}
		return err
	}))
	return lines
}

func (n *Node) holds() Snapshot {
	return slices.DeleteFunc(n.files("retained", StateDir+"/retained"), func(line string) bool { return !strings.Contains(line, "/.holders/") })
}

// iptablesRules lists rules and the chains that are not built in.
func (n *Node) iptablesRules() (lines Snapshot) {
	for _, program := range []string{"iptables", "ip6tables"} {
		if _, err := exec.LookPath(program + "-save"); err != nil {
			continue
		}
		for line := range strings.Lines(n.Exec(program + "-save")) {
			if strings.HasPrefix(line, "-A ") || (strings.HasPrefix(line, ":") && strings.Contains(line, " - ")) {
				lines = append(lines, "rule "+program+" "+strings.TrimSpace(strings.TrimSuffix(line, "[0:0]\n")))
			}
		}
	}
	return lines
}

// nftablesRules needs no nft program. It passes over the tables of iptables.
func (n *Node) nftablesRules() (lines Snapshot) {
	conn, err := nftables.New()
	n.Must(err)
	chains, err := conn.ListChains()
	n.Must(err)
	for _, chain := range chains {
		if slices.Contains([]string{"filter", "nat", "mangle", "raw"}, chain.Table.Name) {
			continue
		}
		place := fmt.Sprintf("rule nftables %d %s %s", chain.Table.Family, chain.Table.Name, chain.Name)
		lines = append(lines, place)
		rules, err := conn.GetRules(chain.Table, chain)
		n.Must(err)
		for _, rule := range rules {
			comment, _ := userdata.GetString(rule.UserData, userdata.TypeComment)
			lines = append(lines, fmt.Sprintf("%s: %d expressions %q", place, len(rule.Exprs), comment))
		}
	}
	return lines
}

// processes maps to its command line each process that the test has started,
// directly or not. The node's /proc shows no others.
func (n *Node) processes() map[int]string {
	entries, err := os.ReadDir("/proc")
	n.Must(err)
	found := map[int]string{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == 1 || pid == os.Getpid() {
			continue
		}
		// A process that has ended, or is ending, has no command line.
		if command, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline"); len(command) > 0 {
			found[pid] = strings.TrimSpace(strings.ReplaceAll(string(command), "\x00", " "))
		}
	}
	return found
}
