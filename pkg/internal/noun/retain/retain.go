// Package retain keeps copies of a provider's binaries for as long as a pod
// that they attached may need a DEL.
//
// Each set is a folder of binaries under their own names. Its holders folder
// has an entry for each record, and exists only while the set is complete.
// link and rmdir are atomic against each other, so taking and dropping a hold
// needs no lock unless the set has to be made or removed.
package retain

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

const (
	holdersDir = ".holders"
	sumsFile   = ".sums"
	lockName   = "retained"
)

// Shelf is the retained binaries of one store.
type Shelf struct {
	store *state.Store
	dir   string
}

// In returns the shelf of s.
func In(s *state.Store) Shelf {
	return Shelf{store: s, dir: filepath.Join(s.Dir, "retained")}
}

func (s Shelf) path(elements ...string) string {
	return filepath.Join(s.dir, filepath.Join(elements...))
}

// TryHold keeps set for holder, if that needs no copying.
func (s Shelf) TryHold(set Set, holder string) bool {
	return set.ID == "" || s.link(set.ID, holder) == nil
}

// Hold keeps set for holder, and copies it if nobody has yet.
func (s Shelf) Hold(set Set, holder string, deadline time.Time) error {
	lock, err := s.store.Lock(lockName, deadline)
	if err != nil {
		return fmt.Errorf("retain the provider's binaries: %w", err)
	}
	defer lock.Unlock()
	if s.TryHold(set, holder) { // Another pod copied it meanwhile.
		return nil
	}
	if err = s.fill(set); err == nil {
		err = s.holdFirst(set.ID, holder)
	}
	if err != nil {
		return fmt.Errorf("retain the provider's binaries: %w", errors.Join(err, s.removeIfUnheld(set.ID)))
	}
	return nil
}

func (s Shelf) link(id, holder string) error {
	return os.Link(s.path(id, sumsFile), s.path(id, holdersDir, holder))
}

// holdFirst retries because a Release, which takes no lock, may remove the
// holders folder while it is still empty.
func (s Shelf) holdFirst(id, holder string) (err error) {
	for range 3 {
		if err = safefile.MakeDir(s.path(id, holdersDir)); err == nil {
			err = s.link(id, holder)
		}
		if !errors.Is(err, os.ErrNotExist) {
			break
		}
	}
	return err
}

// Release drops a hold, and the set with the last one. It may be repeated.
func (s Shelf) Release(id, holder string) error {
	if id == "" {
		return nil
	}
	if err := safefile.Remove(s.path(id, holdersDir, holder)); err != nil {
		return err
	}
	return s.collect(id)
}

func (s Shelf) collect(id string) error {
	const patience = 5 * time.Second
	if s.isHeld(id) {
		return nil
	}
	lock, err := s.store.Lock(lockName, time.Now().Add(patience))
	if err != nil {
		return fmt.Errorf("remove retained binaries: %w", err)
	}
	defer lock.Unlock()
	return s.removeIfUnheld(id)
}

// isHeld closes the set to new holders if it has none.
func (s Shelf) isHeld(id string) bool {
	err := unix.Rmdir(s.path(id, holdersDir))
	return err != nil && !safefile.IsAbsent(err)
}

func (s Shelf) removeIfUnheld(id string) error {
	if s.isHeld(id) {
		return nil
	}
	return os.RemoveAll(s.path(id))
}

// Hold is one record's claim on one set.
type Hold struct {
	ID, Holder string
}

// Holds returns every hold.
func (s Shelf) Holds() []Hold {
	var holds []Hold
	ids, _ := safefile.List(s.dir)
	for _, id := range ids {
		holders, _ := safefile.List(s.path(id, holdersDir))
		for _, holder := range holders {
			holds = append(holds, Hold{ID: id, Holder: holder})
		}
	}
	return holds
}

// IsOf reports whether the holder is a record of key.
func (h Hold) IsOf(key state.Key) bool {
	_, name, _ := strings.Cut(h.Holder, ".")
	return name == key.FileName()
}

// CollectUnheld removes the sets that a crash left without a holder.
func (s Shelf) CollectUnheld() error {
	ids, err := safefile.List(s.dir)
	for _, id := range ids {
		err = errors.Join(err, s.collect(id))
	}
	return err
}

// Supplements reports whether a set has a binary that list may call and dirs lack.
func (s Shelf) Supplements(id string, list *conflist.List, dirs []string) bool {
	return slices.ContainsFunc(Needed(list), func(name string) bool {
		isIn := func(dir string) bool { return unix.Access(filepath.Join(dir, name), unix.X_OK) == nil }
		return !slices.ContainsFunc(dirs, isIn) && isIn(s.path(id))
	})
}

// Dir returns the folder of a set, if it is safe to run what is in it.
func (s Shelf) Dir(id string) (string, error) {
	if id == "" {
		return "", errors.New("no copy was retained")
	}
	dir := s.path(id)
	names, err := safefile.List(dir)
	paths := []string{s.store.Dir, s.dir, dir}
	for _, name := range names {
		paths = append(paths, filepath.Join(dir, name))
	}
	if err == nil {
		err = safefile.CheckPrivate(paths...)
	}
	if err != nil {
		return "", fmt.Errorf("the retained copy is unusable: %w", err)
	}
	return dir, nil
}
