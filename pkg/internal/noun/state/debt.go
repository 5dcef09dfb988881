package state

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/sys/clock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

const debtsDir = "debts"

// Debt is the part of a teardown that is still to be done.
type Debt struct {
	// Done has the positions in the chain of the plugins whose DEL is not owed.
	Done []int `json:"done,omitempty"`
	// Swept says that no sweep is owed.
	Swept    bool   `json:"swept,omitempty"`
	Reason   string `json:"reason"`
	Attempts int    `json:"attempts,omitempty"`
	// The debt was Age old at AgeAt. Each save carries the age forward, since
	// the time that the node was off cannot be known.
	Age   time.Duration `json:"age,omitempty"`
	AgeAt clock.Stamp   `json:"ageAt"`
	// Due is the earliest time for the next replay.
	Due clock.Stamp `json:"due"`
}

// NewDebt returns a debt of the whole teardown, due now.
func (s *Store) NewDebt(reason string) *Debt {
	now := s.Clock.Now()
	return &Debt{Reason: reason, AgeAt: now, Due: now}
}

// Age returns how long d has been owed.
func (s *Store) Age(d *Debt) time.Duration {
	return d.Age + s.Clock.Since(d.AgeAt)
}

// Debts lie in a bucket chosen by the pod's name, so that ADD finds those of
// its own name by listing one small folder.
func debtGroup(pod, containerID string) string { return hashText(cmp.Or(pod, containerID)) }

// SaveDebt durably files r, whose Debt is set, among the debts.
func (s *Store) SaveDebt(r *Record) error {
	r.Debt.Age, r.Debt.AgeAt = s.Age(r.Debt), s.Clock.Now()
	r.Groups = nil
	r.Close()
	if err := s.MoveToDebts(r); err != nil {
		// The note keeps the debt in view until a later call can move it.
		return errors.Join(err, r.Note(Change{State: r.State, Debt: r.Debt}))
	}
	return safefile.Write(r.path, encode(r), 0o600)
}

// MoveToDebts makes the whole teardown of r owed. It is one rename, so it is
// atomic and works on a full disk.
func (s *Store) MoveToDebts(r *Record) error {
	if r.inDebts {
		return nil
	}
	group := debtGroup(r.Pod(), r.ContainerID)
	dir, err := safefile.Below(s.Dir, debtsDir, bucketOf(group))
	if err == nil {
		err = safefile.MakeDir(dir)
	}
	path := filepath.Join(dir, group+"."+r.Holder())
	if err == nil && r.path != "" {
		err = os.Rename(r.path, path)
	}
	if err == nil {
		r.path, r.inDebts = path, true
	}
	return err
}

// DebtPaths returns the files of all debts. It reads none.
func (s *Store) DebtPaths() (paths []string, err error) {
	for bucket := range buckets {
		more, listErr := s.list("", debtsDir, strconv.Itoa(bucket))
		paths, err = append(paths, more...), cmp.Or(err, listErr)
	}
	return paths, err
}

// DebtPathsOfPod returns the files of the debts that have a pod's name, or,
// for a container that is no pod, its ID.
func (s *Store) DebtPathsOfPod(pod, containerID string) ([]string, error) {
	group := debtGroup(pod, containerID)
	return s.list(group, debtsDir, bucketOf(group))
}

// ReadDebt is ReadRecord for the file of a debt.
func (s *Store) ReadDebt(path string) (*Record, error) {
	r, err := ReadRecord(path)
	if r != nil {
		r.inDebts = true
		s.OweAll(r)
	}
	return r, err
}

// Debts returns every debt that can be read. The error tells of the others.
func (s *Store) Debts() ([]*Record, error) {
	return s.readDebts(s.DebtPaths())
}

// DebtsOf returns the debts of attachments that had key. pod, if it is known, narrows the search.
func (s *Store) DebtsOf(key Key, pod string) ([]*Record, error) {
	paths, err := s.DebtPathsOfPod(pod, key.ContainerID)
	if pod == "" {
		paths, err = s.DebtPaths()
	}
	return s.readDebts(slices.DeleteFunc(paths, func(path string) bool {
		parts := strings.SplitN(filepath.Base(path), ".", 3)
		return parts[len(parts)-1] != key.FileName()
	}), err)
}

func (s *Store) readDebts(paths []string, listErr error) (debts []*Record, _ error) {
	errs := []error{listErr}
	for _, path := range paths {
		debt, err := s.ReadDebt(path)
		if errs = append(errs, err); debt != nil {
			debts = append(debts, debt)
		}
	}
	return debts, errors.Join(errs...)
}

// RebootReason is the reason of a debt from an earlier boot.
const RebootReason = "it was attached before the node rebooted"

// OweAll gives r, in memory, a debt of its whole teardown, unless it has one.
func (s *Store) OweAll(r *Record) {
	if r.Debt != nil {
		return
	}
	r.State, r.Debt = Owed, s.NewDebt("its teardown did not finish")
	if !s.IsOfThisBoot(r) {
		r.Debt.Reason, r.Debt.AgeAt = RebootReason, r.Created
	}
}
