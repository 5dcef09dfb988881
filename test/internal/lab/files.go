package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Path returns where the test process finds one of the node's files.
// An absolute symbolic link on the way would lead to the machine's file instead.
func (n *Node) Path(path string) string {
	if rest, ok := strings.CutPrefix(path, "/var/run/"); ok {
		path = "/run/" + rest
	}
	return filepath.Join(fmt.Sprintf("/proc/%d/root", n.pid), path)
}

// WriteFile puts a file on the node as a careful installer would: whole, by a rename within its folder.
func (n *Node) WriteFile(t testing.TB, path, content string) {
	t.Helper()
	path = n.Path(path)
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path+".tmp", []byte(content), 0o644))
	check(t, os.Rename(path+".tmp", path))
}

// ReadFile returns the content of one of the node's files.
func (n *Node) ReadFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(n.Path(path))
	check(t, err)
	return string(data)
}

// InstallPlugins copies programs of the machine into [BinDir].
func (n *Node) InstallPlugins(t testing.TB, paths ...string) {
	t.Helper()
	// Another process writes them: a file that this one had open during a fork would be "text file busy".
	n.Run(t, append([]string{"install", "-D", "-t", BinDir}, paths...)...)
}

// Remove deletes files or folders of the node, which must exist.
func (n *Node) Remove(t testing.TB, paths ...string) {
	t.Helper()
	n.Run(t, append([]string{"rm", "-r", "--"}, paths...)...)
}

// Leases returns the host-local leases that the node holds, as "network/address".
func (n *Node) Leases() []string {
	const dataDir = "/var/lib/cni/networks"
	paths, _ := filepath.Glob(n.Path(dataDir + "/*/[0-9a-f]*"))
	for i, path := range paths {
		paths[i] = strings.TrimPrefix(path, n.Path(dataDir)+"/")
	}
	return paths
}
