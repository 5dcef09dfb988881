package state

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/sys/clock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

const (
	goneDir = "gone"

	tombstoneLife       = 24 * time.Hour
	tombstonesPerBucket = 48
	// One write in this many prunes its bucket, which keeps the cost off most DELs.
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

func (s *Store) tombstonePath(key Key) (string, error) {
	dir, err := safefile.Below(s.Dir, goneDir, bucketOf(key.FileName()))
	return filepath.Join(dir, key.FileName()), err
}

// WriteTombstone writes the tombstone of key, dated now unless it has a date.
func (s *Store) WriteTombstone(key Key, t Tombstone) error {
	t.Format, t.At = Format, cmp.Or(t.At, s.Clock.Now())
	path, err := s.tombstonePath(key)
	if err != nil {
		return err
	}
	f, err := safefile.Create(path, os.O_WRONLY|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = f.Write(encode(t))
	if t.At.Uptime/time.Microsecond%pruneOneIn == 0 {
		s.prune(bucketOf(key.FileName()))
	}
	return errors.Join(err, f.Close())
}

// Tombstone returns the tombstone of key. Its State is empty if there is no usable one.
func (s *Store) Tombstone(key Key) Tombstone {
	if path, err := s.tombstonePath(key); err == nil {
		return readTombstone(path)
	}
	return Tombstone{}
}

func readTombstone(path string) (t Tombstone) {
	data, err := safefile.ReadOwn(path, safefile.MaxSize)
	if err != nil || decode(data, &t, &t.Format) != nil || t.Retained != "" && (!conflist.IsName(t.Retained) || !conflist.IsBinaryName(t.Holder)) {
		return Tombstone{}
	}
	return t
}

// RemoveTombstone reports whether key may have had a tombstone.
func (s *Store) RemoveTombstone(key Key) bool {
	path, err := s.tombstonePath(key)
	if err == nil {
		err = os.Remove(path) // If it stays, a new record still outranks it.
	}
	return !safefile.IsAbsent(err)
}

// PruneTombstones removes the tombstones that have expired.
func (s *Store) PruneTombstones() {
	for bucket := range buckets {
		s.prune(strconv.Itoa(bucket))
	}
}

// prune ignores errors: the next pruning tries again.
func (s *Store) prune(bucket string) {
	paths, _ := s.list("", goneDir, bucket)
	ages := map[string]time.Duration{}
	for _, path := range paths {
		// One that cannot be read may be being written, so only the count removes it.
		ages[path] = tombstoneLife
		if t := readTombstone(path); t.State != "" {
			ages[path] = s.Clock.Since(t.At)
		}
	}
	slices.SortFunc(paths, func(a, b string) int { return cmp.Compare(ages[a], ages[b]) })
	for i, path := range paths {
		if i >= tombstonesPerBucket || ages[path] > tombstoneLife {
			_ = safefile.Remove(path)
		}
	}
}
