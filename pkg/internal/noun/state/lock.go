package state

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Lock is a held lock. docs/architecture.md gives the order in which they are taken.
type Lock struct {
	file *os.File
}

// Unlock releases l. A nil Lock is one that could not be taken.
func (l *Lock) Unlock() {
	if l != nil && l.file != nil {
		_ = l.file.Close()
		l.file = nil
	}
}

// LockAttachment excludes every other call, and every replay, for key.
func (s *Store) LockAttachment(key Key, deadline time.Time) (*Lock, error) {
	return s.Lock("attachment/"+key.FileName(), deadline)
}

// LockPodName excludes every replay of a debt that has r's provider and pod name.
func (s *Store) LockPodName(r *Record, deadline time.Time) (*Lock, error) {
	return s.Lock("pod/"+r.Provider+"/"+debtGroup(r.Pod(), r.ContainerID), deadline)
}

// Lock takes the named lock. Its error is flock.ErrBusy, or else says that the
// state folder cannot be written.
func (s *Store) Lock(name string, deadline time.Time) (*Lock, error) {
	path := filepath.Join(s.Dir, "locks")
	f, err := safefile.OpenOwn(path, os.O_RDWR)
	if errors.Is(err, os.ErrNotExist) {
		s.claimEmptyDir()
		f, err = safefile.Create(path, os.O_RDWR)
	}
	if err != nil {
		return nil, err
	}
	if err := flock.Byte(f, int64(hash(name)>>2), deadline); err != nil {
		_ = f.Close()
		return nil, err
	}
	return &Lock{file: f}, nil
}

// claimEmptyDir makes private a state folder that someone else made, as a
// hostPath volume does. One with content may be a mistake such as /var/lib, and
// keeps its mode; what Backstop puts in it is private all the same.
func (s *Store) claimEmptyDir() {
	info, err := os.Stat(s.Dir)
	if err != nil || !info.IsDir() || info.Mode()&os.ModeSticky != 0 {
		return
	}
	if names, err := safefile.List(s.Dir); err == nil && len(names) == 0 {
		_ = os.Chmod(s.Dir, 0o700)
	}
}
