package state

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/procs"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// RecordsDir is the folder of the attachments that are not yet owed or gone.
const RecordsDir = "records"

// errUnwritten is the error of a change to a record that is not on disk.
var errUnwritten = errors.New("the record could not be written")

func (s *Store) recordPath(key Key) (string, error) {
	dir, err := safefile.Below(s.Dir, RecordsDir)
	return filepath.Join(dir, key.FileName()), err
}

// Begin makes r visible, and never replaces another record. r is durable only
// after Sync. The caller holds the attachment's lock and closes r.
func (s *Store) Begin(r *Record) error {
	path, err := s.recordPath(r.Key)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(path); !safefile.IsAbsent(err) {
		return cmp.Or(err, fmt.Errorf("%s: %w", path, os.ErrExist))
	}
	// Seen half written, it would pass for a damaged record, whose pod may be any.
	draft := safefile.TempPath(path)
	f, err := safefile.Create(draft, os.O_WRONLY|os.O_APPEND|os.O_TRUNC)
	if err != nil {
		return err
	}
	if _, err = f.Write(encode(r)); err == nil {
		err = unix.Rename(draft, path)
	}
	if err != nil {
		return errors.Join(err, f.Close(), safefile.Remove(draft))
	}
	r.path, r.file = path, f
	return nil
}

// Sync makes a begun record durable. It may run beside Note.
func (r *Record) Sync() error {
	if r.file == nil {
		return errUnwritten
	}
	return errors.Join(r.file.Sync(), safefile.SyncDir(filepath.Dir(r.path)))
}

// Note applies a change to r, and appends it to r's file.
func (r *Record) Note(c Change) (err error) {
	r.apply(c)
	if r.path == "" {
		return errUnwritten
	}
	if r.file == nil {
		if r.file, err = safefile.OpenOwn(r.path, os.O_WRONLY|os.O_APPEND); err != nil {
			return err
		}
	}
	// The newline comes first, to end a line that a crash cut short.
	_, err = r.file.Write(append([]byte{'\n'}, encode(c)...))
	return err
}

// Tracker returns a chain.Call's Started hook that notes each plugin in r, so
// that the next call can end what this one leaves if it is killed.
func (s *Store) Tracker(r *Record) func(group int) {
	return func(group int) {
		sid, _ := unix.Getsid(0)
		// Without the note a leftover process is missed, which fails nothing.
		_ = r.Note(Change{Group: &procs.Group{ID: group, SID: sid, At: s.Clock.Now()}})
	}
}

// Close releases the record's open file.
func (r *Record) Close() {
	if r.file != nil {
		_ = r.file.Close() // Each write has reported its own error.
		r.file = nil
	}
}

// Load returns the record of key, or nil and no error if it has none. An error
// wraps ErrDamaged or ErrNewer if the file could be read.
func (s *Store) Load(key Key) (*Record, error) {
	path, err := s.recordPath(key)
	if err != nil {
		return nil, err
	}
	return ReadRecord(path)
}

// RecordPaths returns the files of all records. It reads none.
func (s *Store) RecordPaths() ([]string, error) { return s.list("", RecordsDir) }

// list returns the files in one of the store's folders whose names begin with prefix.
func (s *Store) list(prefix string, folder ...string) (paths []string, err error) {
	dir, err := safefile.Below(s.Dir, folder...)
	if err != nil {
		return nil, err
	}
	names, err := safefile.List(dir)
	for _, name := range names {
		if strings.HasPrefix(name, prefix) && !safefile.IsTemp(name) {
			paths = append(paths, dir+"/"+name)
		}
	}
	return paths, err
}

// MayHaveSibling is false only if no other interface of key's container has a record.
func (s *Store) MayHaveSibling(key Key) bool {
	paths, err := s.list(containerPrefix(key.ContainerID), RecordsDir)
	return err != nil || slices.ContainsFunc(paths, func(path string) bool { return KeyOfFile(path).IfName != key.IfName })
}

// IsOfThisBoot is false only for a record of a boot that has provably ended.
func (s *Store) IsOfThisBoot(r *Record) bool { return !s.Clock.IsEarlier(r.Created.Boot) }

// Reload returns what is on disk for r now, or nil and no error if r has moved on since.
func (r *Record) Reload() (*Record, error) {
	fresh, err := ReadRecord(r.path)
	if fresh == nil || fresh.Serial != r.Serial {
		return nil, err
	}
	if fresh.inDebts = r.inDebts; fresh.inDebts && fresh.Debt == nil {
		fresh.State, fresh.Debt = r.State, r.Debt
	}
	return fresh, nil
}

// Remove deletes r's file, be it an attachment or a debt.
func (r *Record) Remove() error {
	r.Close()
	if r.path == "" {
		return nil
	}
	if r.inDebts { // A SaveDebt that was killed leaves this.
		if err := safefile.Remove(safefile.TempPath(r.path)); err != nil {
			return err
		}
	}
	return safefile.Remove(r.path)
}

// RemoveDamaged deletes the record of key, which Load found damaged or absent,
// and what a Begin that was killed has left.
func (s *Store) RemoveDamaged(key Key) error {
	path, err := s.recordPath(key)
	if err != nil {
		return err
	}
	return errors.Join(safefile.Remove(safefile.TempPath(path)), safefile.Remove(path))
}

// RemoveDrafts deletes what each Begin that failed has left.
func (s *Store) RemoveDrafts() {
	dir, err := safefile.Below(s.Dir, RecordsDir)
	names, _ := safefile.List(dir) // The next pass tries again.
	for _, name := range names {
		if err == nil && safefile.IsTemp(name) {
			if lock, err := s.LockAttachment(KeyOfFile(strings.TrimSuffix(name[1:], filepath.Ext(name))), flock.Now); err == nil {
				_ = safefile.Remove(filepath.Join(dir, name))
				lock.Unlock()
			}
		}
	}
}

// ReadRecord returns the record in a file, or nil and no error if there is no such file.
func ReadRecord(path string) (*Record, error) {
	data, err := safefile.ReadOwn(path, maxRecordSize)
	var r *Record
	if err == nil {
		r, err = parseRecord(data)
	}
	switch {
	case safefile.IsAbsent(err):
		return nil, nil
	case errors.Is(err, safefile.ErrNotRegular), err == nil && !strings.HasSuffix(path, r.FileName()):
		return nil, fmt.Errorf("record %s: %w", path, ErrDamaged)
	case err != nil:
		return nil, fmt.Errorf("record %s: %w", path, err)
	}
	r.path = path
	return r, nil
}
