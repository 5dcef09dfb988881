package install

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/rootfs"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Action is what happens to a file.
type Action string

// The values of Change.Action.
const (
	Create Action = "create"
	Update Action = "update"
	Remove Action = "remove"
)

// Change is one file that was changed or, in a dry run, would be.
type Change struct {
	Action Action `json:"action"`
	Path   string `json:"path"`
}

// Result is what Install or Uninstall did.
type Result struct {
	Changes []Change `json:"changes"`
	// Notes say what is left for the operator to do or to know.
	Notes []string `json:"notes"`
}

const (
	programMode fs.FileMode = 0o755
	textMode    fs.FileMode = 0o644
	secretMode  fs.FileMode = 0o600
)

// plan is a list of changes, in the order that keeps the node sound.
type plan struct {
	root  rootfs.Root
	steps []step
	notes []string
}

type step struct {
	Change
	content *io.SectionReader
	mode    fs.FileMode
	// prove judges the new file before it takes its name. It may be nil.
	prove func(path string) error
	// do is set for a change to the kernel, not to a file.
	do func() error
}

func text(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// entry maps a node's path to this machine, without following a link in its
// last element: the link is what gets replaced or removed.
func (p *plan) entry(path string) string {
	return filepath.Join(p.root.Path(filepath.Dir(path)), filepath.Base(path))
}

// put plans to give path the content, unless it has it.
func (p *plan) put(path string, content *io.SectionReader, mode fs.FileMode, prove func(string) error) {
	action := Create
	if info, err := os.Stat(p.root.Path(path)); err == nil {
		if action = Update; mode != programMode {
			mode = info.Mode().Perm()
		}
		if info.Mode().IsRegular() && info.Mode()&0o100 == mode&0o100 && hasContent(p.root.Path(path), content) {
			p.removeLeftovers(path)
			return
		}
	}
	p.steps = append(p.steps, step{Change: Change{action, p.entry(path)}, content: content, mode: mode, prove: prove})
}

// remove plans to remove path, and all below it, if it is there.
func (p *plan) remove(path string) {
	if _, err := os.Lstat(p.entry(path)); err == nil {
		p.steps = append(p.steps, step{Change: Change{Remove, p.entry(path)}})
	}
}

// removeLeftovers plans to remove what a killed write of path may have left.
func (p *plan) removeLeftovers(path string) {
	for _, temp := range leftovers(path) {
		p.remove(temp)
	}
}

func leftovers(path string) []string {
	return []string{safefile.TempPath(path), stagedPath(path), safefile.TempPath(stagedPath(path))}
}

// stagedPath is where a program waits for its proof. It cannot be run under the
// writer's own temporary name, which is open for writing until the rename.
func stagedPath(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new")
}

func (p *plan) note(format string, args ...any) {
	p.notes = append(p.notes, fmt.Sprintf(format, args...))
}

func (p *plan) result() *Result {
	r := &Result{Changes: []Change{}, Notes: append([]string{}, p.notes...)}
	for _, s := range p.steps {
		r.Changes = append(r.Changes, s.Change)
	}
	return r
}

// apply takes the steps. If one fails, it removes what the others created, so
// that there is no half install. A file that was updated is whole, and stays.
func (p *plan) apply() error {
	var created []string
	for _, s := range p.steps {
		made, err := s.apply()
		created = append(created, made...)
		if err != nil {
			removeBackwards(created)
			return fmt.Errorf("%s %s: %w", s.Action, s.Path, err)
		}
	}
	return nil
}

func removeBackwards(paths []string) {
	for _, path := range slices.Backward(paths) {
		_ = os.Remove(path) // The first error is the one to report.
	}
}

func (s step) apply() (created []string, err error) {
	if s.do != nil {
		return nil, s.do()
	}
	if s.Action == Remove {
		if err := os.RemoveAll(s.Path); err != nil {
			return nil, err
		}
		return nil, safefile.SyncDir(filepath.Dir(s.Path))
	}
	if created, err = makeDirs(filepath.Dir(s.Path)); err != nil {
		return created, err
	}
	if err = s.write(); err == nil && s.Action == Create {
		created = append(created, s.Path)
	}
	return created, err
}

func (s step) write() error {
	fill := func(f *os.File) error {
		_, err := io.Copy(f, io.NewSectionReader(s.content, 0, s.content.Size()))
		return err
	}
	if s.prove == nil {
		return safefile.Replace(s.Path, s.mode, fill)
	}
	staged := stagedPath(s.Path)
	err := safefile.Replace(staged, s.mode, fill)
	if err == nil {
		err = s.prove(staged)
	}
	if err == nil {
		err = os.Rename(staged, s.Path)
	}
	if err != nil {
		return errors.Join(err, safefile.Remove(staged))
	}
	return safefile.SyncDir(filepath.Dir(s.Path))
}

func hasContent(path string, content *io.SectionReader) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || info.Size() != content.Size() {
		return false
	}
	const chunk = 64 << 10
	have, want := make([]byte, chunk), make([]byte, chunk)
	for offset := int64(0); offset < content.Size(); offset += chunk {
		n, _ := f.ReadAt(have, offset)
		m, _ := content.ReadAt(want, offset)
		if n == 0 || !bytes.Equal(have[:n], want[:m]) {
			return false
		}
	}
	return true
}
