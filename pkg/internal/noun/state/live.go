package state

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/pkg/internal/sys/procs"
	"github.com/cni-backstop/backstop/pkg/internal/sys/quickjson"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

const recordsDir = "records"

// errUnwritten is the error of a change to a record that is not on disk.
var errUnwritten = errors.New("the record could not be written")

// Begin makes r visible, in place of any damaged record of its key. It is
// durable only after Sync. The caller holds the attachment's lock and closes r.
func (s *Store) Begin(r *Record) error {
	data, err := quickjson.Marshal(r)
	if err != nil {
		return fmt.Errorf("encode the record: %w", err)
	}
	path := s.path(recordsDir, r.FileName())
	f, err := safefile.Create(path, os.O_WRONLY|os.O_APPEND|os.O_TRUNC)
	if err != nil {
		return err
	}
	if _, err := f.Write(data); err != nil {
		return errors.Join(err, f.Close(), safefile.Remove(path))
	}
	r.path, r.file = path, f
	return nil
}

// Sync makes a begun record durable. It may run beside Note.
func (r *Record) Sync() error {
	if r.file == nil {
		return errUnwritten
	}
	if err := r.file.Sync(); err != nil {
		return err
	}
	return safefile.SyncDir(filepath.Dir(r.path))
}

// Note applies a change to r, and appends it to r's file.
func (r *Record) Note(c Change) error {
	r.apply(c)
	if r.path == "" {
		return errUnwritten
	}
	data, err := quickjson.Marshal(c)
	if err != nil {
		return fmt.Errorf("encode the record: %w", err)
	}
	if r.file == nil {
		if r.file, err = safefile.Open(r.path, os.O_WRONLY|os.O_APPEND, 0); err != nil {
			return err
		}
	}
	// The newline comes first, to end a line that a crash cut short.
	_, err = r.file.Write(append([]byte{'\n'}, data...))
	return err
}

// Tracker returns a chain.Runner's Started hook that notes each plugin in r, so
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

// Load returns the record of key. Its error satisfies safefile.IsAbsent, or
// wraps ErrNewer, or else means that the record is unusable.
func (s *Store) Load(key Key) (*Record, error) {
	r, err := readRecord(s.path(recordsDir, key.FileName()))
	if err == nil && r.Key != key {
		return nil, fmt.Errorf("record %s: %w", r.path, ErrCorrupt)
	}
	return r, err
}

// Has reports whether key has a record, usable or not.
func (s *Store) Has(key Key) bool {
	_, err := os.Lstat(s.path(recordsDir, key.FileName()))
	return err == nil
}

// HasSibling reports whether another interface of key's container has a record.
func (s *Store) HasSibling(key Key) bool {
	names, _ := safefile.List(s.path(recordsDir))
	for _, name := range names {
		if strings.HasPrefix(name, containerPrefix(key.ContainerID)) && name != key.FileName() {
			return true
		}
	}
	return false
}

// Listing is the content of a folder of records.
type Listing struct {
	Records []*Record
	// Unusable has an entry for each file that is damaged or of a newer format.
	Unusable []Unusable
}

// Unusable is a file that is no record of this release.
type Unusable struct {
	Path string
	Err  error
}

// Remove deletes the file.
func (u Unusable) Remove() error { return safefile.Remove(u.Path) }

// Records returns every attachment that is not yet owed or gone.
func (s *Store) Records() (Listing, error) {
	var listing Listing
	err := listing.read(s.path(recordsDir), func(string) bool { return true })
	return listing, err
}

func (l *Listing) read(dir string, match func(name string) bool) error {
	names, err := safefile.List(dir)
	for _, name := range names {
		if safefile.IsTemp(name) || !match(name) {
			continue
		}
		path := filepath.Join(dir, name)
		switch r, err := readRecord(path); {
		case err == nil:
			l.Records = append(l.Records, r)
		case !safefile.IsAbsent(err):
			l.Unusable = append(l.Unusable, Unusable{Path: path, Err: err})
		}
	}
	return err
}

// IsLive reports whether r, a record that Records or Load gave, is of this boot.
func (s *Store) IsLive(r *Record) bool {
	return !s.Clock.IsEarlier(r.Created.Boot)
}

// Reload returns what is on disk for r now. It is nil if r has moved on since.
func (r *Record) Reload() *Record {
	fresh, err := readRecord(r.path)
	if err != nil || fresh.Serial != r.Serial {
		return nil
	}
	if fresh.inDebts = r.inDebts; fresh.inDebts && fresh.Debt == nil {
		fresh.State, fresh.Debt = r.State, r.Debt
	}
	return fresh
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

// RemoveDamaged deletes the record of key, which Load could not use.
func (s *Store) RemoveDamaged(key Key) error {
	return safefile.Remove(s.path(recordsDir, key.FileName()))
}
