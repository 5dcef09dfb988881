package crash_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// platter is what a disk is sure to hold of the state folder: each file as of
// its last sync, and each folder's entries as of that folder's.
type platter struct {
	*sandbox.Node
	contents map[uint64][]byte
	entries  map[uint64]map[string]fs.FileInfo
}

// newPlatter starts with everything synced.
func newPlatter(n *sandbox.Node) *platter {
	p := &platter{Node: n, contents: map[uint64][]byte{}, entries: map[uint64]map[string]fs.FileInfo{}}
	p.sync(filepath.Dir(sandbox.StateDir))
	_ = filepath.WalkDir(sandbox.StateDir, func(path string, _ fs.DirEntry, _ error) error { // It may be absent.
		p.sync(path)
		return nil
	})
	return p
}

// observe takes note of a step that is about to be made.
func (p *platter) observe(thread int, call systemCall) {
	if call.number != unix.SYS_FSYNC && call.number != unix.SYS_FDATASYNC {
		return
	}
	if path, err := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", thread, call.args[0])); err == nil && strings.HasPrefix(path, "/var/lib") {
		p.sync(path)
	}
}

func (p *platter) sync(path string) {
	info, err := os.Stat(path)
	if err != nil {
		return
	}
	if !info.IsDir() {
		p.contents[inode(info)], _ = os.ReadFile(path)
		return
	}
	entries, _ := os.ReadDir(path)
	p.entries[inode(info)] = map[string]fs.FileInfo{}
	for _, entry := range entries {
		if child, err := entry.Info(); err == nil {
			p.entries[inode(info)][entry.Name()] = child
		}
	}
}

// tmpfs never gives out an inode number twice.
func inode(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

// dropUnsynced is a power loss that keeps only what was synced.
func (p *platter) dropUnsynced() {
	parent, err := os.Stat(filepath.Dir(sandbox.StateDir))
	p.Must(err)
	p.Must(os.RemoveAll(sandbox.StateDir))
	if info := p.entries[inode(parent)][filepath.Base(sandbox.StateDir)]; info != nil {
		p.restore(sandbox.StateDir, info)
	}
	p.Reboot()
}

func (p *platter) restore(path string, info fs.FileInfo) {
	if !info.IsDir() {
		p.Must(os.WriteFile(path, p.contents[inode(info)], info.Mode()))
		return
	}
	p.Must(os.Mkdir(path, info.Mode().Perm()))
	for name, child := range p.entries[inode(info)] {
		p.restore(filepath.Join(path, name), child)
	}
}

// truncateUnsynced is a power loss that keeps every name, but only the data that was synced.
func (p *platter) truncateUnsynced() {
	_ = filepath.Walk(sandbox.StateDir, func(path string, info fs.FileInfo, err error) error { // It may be absent.
		if err == nil && !info.IsDir() {
			p.Must(os.WriteFile(path, p.contents[inode(info)], 0))
		}
		return nil
	})
	p.Reboot()
}
