package node

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/noun/calllog"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/hostns"
	"github.com/cni-backstop/backstop/pkg/internal/verb/teardown"
)

// Debt is clean-up that could not be done yet.
type Debt struct {
	// ID is what Forget takes.
	ID          string   `json:"id"`
	Pod         string   `json:"pod"`
	ContainerID string   `json:"containerID"`
	IfName      string   `json:"ifName"`
	Network     string   `json:"network"`
	IPs         []string `json:"ips"`
	// Plugins are those whose DEL is owed. With none, only the sweep is.
	Plugins    []string `json:"plugins"`
	Reason     string   `json:"reason"`
	Attempts   int      `json:"attempts"`
	AgeSeconds int64    `json:"ageSeconds"`
}

func describeDebt(s *state.Store, rec *state.Record) Debt {
	a := describeAttachment(rec)
	d := Debt{
		ID: rec.Serial, Pod: a.Pod, ContainerID: a.ContainerID, IfName: a.IfName, Network: a.Network, IPs: a.IPs,
		Plugins: []string{}, Reason: rec.Debt.Reason, Attempts: rec.Debt.Attempts, AgeSeconds: int64(s.Age(rec.Debt).Seconds()),
	}
	for i, plugin := range a.Plugins {
		if !slices.Contains(rec.Debt.Done, i) {
			d.Plugins = append(d.Plugins, plugin)
		}
	}
	return d
}

// The values of Replay.Outcome.
const (
	Settled   = string(teardown.Settled)
	StillOwed = string(teardown.StillOwed)
	Waiting   = string(teardown.Waiting)
	GivenUp   = string(teardown.GivenUp)
)

// Replay is what Reconcile did with one debt.
type Replay struct {
	Debt    Debt   `json:"debt"`
	Outcome string `json:"outcome"`
	// Reason says why the debt was not settled.
	Reason string `json:"reason,omitempty"`
}

// Options narrow a Reconcile.
type Options struct {
	// OnlyDue passes over the debts that are backing off.
	OnlyDue bool
	// Timeout, if set, bounds the whole pass. Each debt has at most timeouts.del.
	Timeout time.Duration
}

// Reconcile replays debts. It first makes debts of the attachments that ended
// without a DEL, and afterwards removes the bridge if it is idle. It refuses to
// run outside the host's mount and network namespaces. The replays are valid
// even with an error.
func (n *Node) Reconcile(o Options) ([]Replay, error) {
	const noLimit = 24 * time.Hour
	replays := []Replay{}
	if _, err := os.Stat(n.config.StateDir); errors.Is(err, os.ErrNotExist) {
		return replays, nil
	}
	r := n.request()
	if _, err := r.Store.Records(); err != nil {
		return replays, readError(err)
	}
	runtime := r.Memory.Runtime
	if r.Memory.Boot != r.Store.Clock.Boot {
		runtime = hostns.Identity{}
	}
	if err := hostns.Verify(runtime); err != nil {
		return replays, err
	}
	if o.Timeout == 0 {
		o.Timeout = noLimit
	}
	deadline := time.Now().Add(o.Timeout)

	r.Observe(provider.Discover(r.Config, r.Call.Dirs()))
	attempts := teardown.Tidy(r, deadline)
	isWanted := func(debt *state.Record) bool { return !o.OnlyDue || teardown.IsDue(r.Store, debt) }
	for _, attempt := range append(attempts, teardown.ReplayAll(r, isWanted, deadline)...) {
		replays = append(replays, Replay{Debt: describeDebt(r.Store, attempt.Debt), Outcome: string(attempt.Outcome), Reason: attempt.Reason})
	}
	r.RetireBridge()
	if r.Log.Warning != "" {
		return replays, errors.New(r.Log.Warning)
	}
	return replays, nil
}

// Forget drops a debt unpaid, and logs that it did.
func (n *Node) Forget(id string) error {
	const patience = 5 * time.Second
	s := state.Open(n.config.StateDir)
	debts, debtsErr := s.Debts()
	records, recordsErr := s.Records()
	if err := errors.Join(debtsErr, recordsErr); err != nil {
		return readError(err)
	}
	unfiled := slices.DeleteFunc(records.Records, func(rec *state.Record) bool { return s.IsLive(rec) && rec.Debt == nil })
	all := slices.Concat(debts.Records, unfiled)
	i := slices.IndexFunc(all, func(rec *state.Record) bool { return rec.Serial == id })
	if i < 0 {
		return fmt.Errorf("no debt has the ID %q", id)
	}
	lock, err := s.LockAttachment(all[i].Key, time.Now().Add(patience))
	if err != nil {
		return fmt.Errorf("debt %s is being replayed, or the state cannot be written: %w", id, err)
	}
	defer lock.Unlock()
	debt := all[i].Reload()
	if debt == nil {
		return fmt.Errorf("debt %s has changed meanwhile: list the debts again", id)
	}
	entry := teardown.EntryOf(debt, "forgotten on request")
	entry.Verb = calllog.Forget
	// Forgetting must work on a full disk too, where it may be the remedy.
	return errors.Join(teardown.Discard(s, debt), calllog.Append(s.Dir, entry))
}
