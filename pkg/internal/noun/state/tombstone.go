package state

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/sys/clock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/quickjson"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

const (
	goneDir = "gone"

	tombstoneLife       = 24 * time.Hour
	tombstonesPerBucket = 48
	// One burial in this many prunes its bucket, which keeps the cost off most DELs.
	pruneOneIn = 16
)

// Tombstone is what stays of an attachment, for the DELs that are still to come.
// Losing one is harmless: such a DEL only takes the slow path.
type Tombstone struct {
	Format int `json:"format"`
	// State is Gone once the runtime was told that DEL succeeded. Before that it
	// is Owed if the record became a debt, and Deleting during a guess.
	State State       `json:"state"`
	At    clock.Stamp `json:"at"`
	// KeepLink says that the interface in a later call's namespace is not this attachment's.
	KeepLink bool `json:"keepLink,omitempty"`
	// Retained and Holder let a repeated DEL finish one that was killed.
	Retained string `json:"retained,omitempty"`
	Holder   string `json:"holder,omitempty"`
}

func (s *Store) tombstonePath(key Key) string {
	name := key.FileName()
	return s.path(goneDir, bucketOf(name), name)
}

// Bury writes the tombstone of key, dated now unless it has a date.
func (s *Store) Bury(key Key, t Tombstone) error {
	t.Format, t.At = Format, cmp.Or(t.At, s.Clock.Now())
	data, err := quickjson.Marshal(t)
	if err != nil {
		return fmt.Errorf("encode the tombstone: %w", err)
	}
	path := s.tombstonePath(key)
	f, err := safefile.Create(path, os.O_WRONLY|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if t.At.Uptime/time.Microsecond%pruneOneIn == 0 {
		s.prune(filepath.Dir(path))
	}
	return errors.Join(err, f.Close())
}

// Tombstone returns the tombstone of key, or nil if there is no usable one.
func (s *Store) Tombstone(key Key) *Tombstone {
	return readTombstone(s.tombstonePath(key))
}

func readTombstone(path string) *Tombstone {
	data, err := safefile.Read(path)
	var t Tombstone
	if err != nil || decode(data, &t, &t.Format) != nil {
		return nil
	}
	if t.Retained != "" && (!conflist.IsName(t.Retained) || !conflist.IsBinaryName(t.Holder)) {
		return nil
	}
	return &t
}

// Exhume removes the tombstone of key, and reports whether there was one.
func (s *Store) Exhume(key Key) bool {
	path := s.tombstonePath(key)
	if _, err := os.Lstat(path); err != nil {
		return false
	}
	_ = safefile.Remove(path) // If it stays, the new record still outranks it.
	return true
}

// PruneTombstones removes the tombstones that have expired.
func (s *Store) PruneTombstones() {
	for _, bucket := range allBuckets() {
		s.prune(s.path(goneDir, bucket))
	}
}

func (s *Store) prune(dir string) {
	type aged struct {
		path string
		age  time.Duration
	}
	var all []aged
	names, _ := safefile.List(dir)
	for _, name := range names {
		// One that cannot be read may be being written, so only the count removes it.
		entry := aged{path: filepath.Join(dir, name), age: tombstoneLife}
		if t := readTombstone(entry.path); t != nil {
			entry.age = s.Clock.Since(t.At)
		}
		all = append(all, entry)
	}
	slices.SortFunc(all, func(a, b aged) int { return cmp.Compare(a.age, b.age) })
	for i, entry := range all {
		if i >= tombstonesPerBucket || entry.age > tombstoneLife {
			_ = safefile.Remove(entry.path) // The next pruning tries again.
		}
	}
}
