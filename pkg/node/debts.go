package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/judge/inventory"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/verb/debts"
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
	Settled   = string(debts.Settled)
	StillOwed = string(debts.StillOwed)
	Waiting   = string(debts.Waiting)
	GivenUp   = string(debts.GivenUp)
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
// without a DEL, and removes the bridge if it is idle. It refuses to
// run outside the host's mount and network namespaces. The replays are valid
// even with an error.
func (n *Node) Reconcile(o Options) ([]Replay, error) {
	const noLimit = 24 * time.Hour
	replays := []Replay{}
	if _, err := os.Stat(n.config.StateDir); errors.Is(err, os.ErrNotExist) {
		return replays, nil
	}
	s, call := state.Open(n.config.StateDir), n.call()
	if _, err := s.RecordPaths(); err != nil {
		return replays, readError(err)
	}
	if err := s.VerifyHost(); err != nil {
		return replays, err
	}
	deadline := time.Now().Add(cmp.Or(o.Timeout, noLimit))

	pass := debts.NewPass(n.config, s, call)
	pass.Warn(s.NoteAbsence(n.config.Network, provider.Discover(n.config, call.Dirs()).State == provider.Missing))
	for _, r := range append(pass.Tidy(deadline), pass.ReplayAll(o.OnlyDue, deadline)...) {
		replays = append(replays, Replay{Debt: describeDebt(s, r.Debt), Outcome: string(r.Outcome), Reason: r.Reason})
	}
	if len(pass.Warnings) > 0 {
		return replays, errors.New(pass.Text())
	}
	return replays, nil
}

// Forget drops a debt unpaid, and logs that it did.
func (n *Node) Forget(id string) error {
	_, err := n.ForgetAll([]string{id})
	return err
}

// ForgetAll is Forget for many debts, in one pass. It returns the IDs of those that it dropped.
func (n *Node) ForgetAll(ids []string) (forgotten []string, err error) {
	s := state.Open(n.config.StateDir)
	c, err := readContents(s, inventory.New(n.config, s))
	if err != nil {
		return nil, err
	}
	byID := map[string]*state.Record{}
	for _, debt := range c.debts {
		byID[debt.Serial] = debt
	}
	var errs []error
	for _, id := range ids {
		if byID[id] == nil {
			errs = append(errs, fmt.Errorf("no debt has the ID %q", id))
		} else if err := debts.Forget(s, byID[id]); err != nil {
			errs = append(errs, err)
		} else {
			forgotten = append(forgotten, id)
		}
	}
	return forgotten, errors.Join(errs...)
}
