package sandbox

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/cni-backstop/backstop/test/internal/binaries"
)

// The folders of a node, which are the defaults of runtimes and of Backstop.
const (
	ConfDir  = "/etc/cni/net.d"
	BinDir   = "/opt/cni/bin"
	CacheDir = "/var/lib/cni/results"
	StateDir = "/var/lib/cni/backstop"
)

// Reporter is the part of testing.TB that a Node reports its failures to.
type Reporter interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Node is the node that this process runs on. A method that returns no error
// ends the test when it fails.
type Node struct{ t Reporter }

// With returns the same node, reporting to t.
func (n *Node) With(t Reporter) *Node { return &Node{t: t} }

// Must ends the test if err is not nil.
func (n *Node) Must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatalf("%v", err)
	}
}

// WriteFile writes a file in place, and makes its folder.
func (n *Node) WriteFile(path, content string) {
	n.t.Helper()
	n.Must(os.MkdirAll(filepath.Dir(path), 0o755))
	n.Must(os.WriteFile(path, []byte(content), 0o644))
}

// ReadFile returns the content of a file.
func (n *Node) ReadFile(path string) string {
	n.t.Helper()
	content, err := os.ReadFile(path)
	n.Must(err)
	return string(content)
}

// WriteConf writes a file in ConfDir.
func (n *Node) WriteConf(name, content string) {
	n.t.Helper()
	n.WriteFile(filepath.Join(ConfDir, name), content)
}

// RemoveConf removes a file from ConfDir.
func (n *Node) RemoveConf(name string) {
	n.t.Helper()
	n.Must(os.Remove(filepath.Join(ConfDir, name)))
}

// InstallAs copies a program into BinDir, and renames it into place.
func (n *Node) InstallAs(source, name string) {
	n.t.Helper()
	temporary := filepath.Join(BinDir, "."+name)
	n.Must(copyProgram(source, temporary))
	n.Must(os.Rename(temporary, filepath.Join(BinDir, name)))
}

func copyProgram(source, target string) error {
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}

// InstallBackstop copies the plugin into BinDir.
func (n *Node) InstallBackstop() {
	n.t.Helper()
	path, err := binaries.Backstop()
	n.Must(err)
	n.InstallAs(path, "backstop")
}

// InstallReference copies reference plugins into BinDir.
func (n *Node) InstallReference(names ...string) {
	n.t.Helper()
	dir, err := binaries.Reference()
	n.Must(err)
	for _, name := range names {
		n.InstallAs(filepath.Join(dir, name), name)
	}
}

// InstallFake copies the fake provider into BinDir under each name.
func (n *Node) InstallFake(names ...string) {
	n.t.Helper()
	path, err := binaries.Fake()
	n.Must(err)
	for _, name := range names {
		n.InstallAs(path, name)
	}
}

// Uninstall removes programs from BinDir.
func (n *Node) Uninstall(names ...string) {
	n.t.Helper()
	for _, name := range names {
		n.Must(os.Remove(filepath.Join(BinDir, name)))
	}
}

// Exec runs a program that must succeed, and returns its standard output.
func (n *Node) Exec(name string, args ...string) string {
	n.t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		n.t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return string(out)
}

// Eventually waits until check returns nil. The limit is generous because only
// a failing test reaches it.
func (n *Node) Eventually(check func() error) {
	n.t.Helper()
	deadline := time.Now().Add(20 * time.Second)
	err := check()
	for ; err != nil && time.Now().Before(deadline); err = check() {
		time.Sleep(50 * time.Millisecond)
	}
	n.Must(err)
}
