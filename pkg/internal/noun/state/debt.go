package state

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/sys/clock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/quickjson"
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
func (r *Record) debtGroup() string {
	if pod := r.Pod(); pod != "" {
		return hashText(pod)
	}
	return hashText(r.ContainerID)
}

func (s *Store) debtPath(r *Record) string {
	group := r.debtGroup()
	return s.path(debtsDir, bucketOf(group), group+"."+r.Holder())
}

// SaveDebt durably files r, whose Debt is set, among the debts.
func (s *Store) SaveDebt(r *Record) error {
	r.Debt.Age, r.Debt.AgeAt = s.Age(r.Debt), s.Clock.Now()
	r.Groups = nil
	r.Close()
	if err := s.MoveToDebts(r); err != nil {
		// The note keeps the debt in view until a later call can move it.
		return errors.Join(err, r.Note(Change{State: r.State, Debt: r.Debt}))
	}
	data, err := quickjson.Marshal(r)
	if err != nil {
		return fmt.Errorf("encode the debt: %w", err)
	}
	return safefile.Write(r.path, data, 0o600)
}

// MoveToDebts makes the whole teardown of r owed. It is one rename, so it is
// atomic and works on a full disk.
func (s *Store) MoveToDebts(r *Record) error {
	if r.inDebts {
		return nil
	}
	path := s.debtPath(r)
	if err := safefile.MakeDir(filepath.Dir(path)); err != nil {
		return err
	}
	if r.path != "" {
		if err := os.Rename(r.path, path); err != nil {
			return err
		}
	}
	r.path, r.inDebts = path, true
	return nil
}

// Debts returns every debt.
func (s *Store) Debts() (Listing, error) {
	return s.debts(allBuckets(), func(string) bool { return true })
}

// DebtsOf returns the debts of attachments that had key.
func (s *Store) DebtsOf(key Key) []*Record {
	listing, _ := s.debts(allBuckets(), func(name string) bool {
		parts := strings.SplitN(name, ".", 3)
		return parts[len(parts)-1] == key.FileName()
	})
	return listing.Records
}

// DebtsNamedLike returns the debts of r's provider with r's pod name.
func (s *Store) DebtsNamedLike(r *Record) []*Record {
	group := r.debtGroup()
	listing, _ := s.debts([]string{bucketOf(group)}, func(name string) bool { return strings.HasPrefix(name, group) })
	var same []*Record
	for _, debt := range listing.Records {
		if debt.Provider == r.Provider && debt.Serial != r.Serial {
			same = append(same, debt)
		}
	}
	return same
}

// CountDebts returns the number of debts, without reading them.
func (s *Store) CountDebts() int {
	n := 0
	_, _ = s.debts(allBuckets(), func(string) bool { n++; return false })
	return n
}

func (s *Store) debts(buckets []string, match func(name string) bool) (Listing, error) {
	var (
		listing Listing
		errs    []error
	)
	for _, bucket := range buckets {
		errs = append(errs, listing.read(s.path(debtsDir, bucket), match))
	}
	for _, r := range listing.Records {
		r.inDebts = true
		s.OweAll(r)
	}
	return listing, errors.Join(errs...)
}

// RebootReason is the reason of a debt from an earlier boot.
const RebootReason = "it was attached before the node rebooted"

// OweAll gives r, in memory, a debt of its whole teardown, unless it has one.
func (s *Store) OweAll(r *Record) {
	if r.Debt != nil {
		return
	}
	r.State, r.Debt = Owed, s.NewDebt("its teardown did not finish")
	if !s.IsLive(r) {
		r.Debt.Reason, r.Debt.AgeAt = RebootReason, r.Created
	}
}

func allBuckets() []string {
	names := make([]string, buckets)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	return names
}
