package teardown

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/judge/inventory"
	"github.com/cni-backstop/backstop/pkg/internal/judge/policy"
	"github.com/cni-backstop/backstop/pkg/internal/noun/bridge"
	"github.com/cni-backstop/backstop/pkg/internal/noun/calllog"
	"github.com/cni-backstop/backstop/pkg/internal/noun/retain"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
	"github.com/cni-backstop/backstop/pkg/internal/verb/unwind"
)

// fromGuess may be wrong about the provider, so no plugin's DEL becomes a debt.
func (d *deleting) fromGuess(found inventory.Found, prev json.RawMessage) error {
	rec, reason := inventory.New(d.settings, d.store).Guess(d.call, prev, found.OnBridge)
	if d.Reason = reason; rec.Conf != nil || found.OnBridge {
		d.Via, d.Network = string(rec.Via), rec.Provider
	}
	holds := d.unclaimedHolds()
	if len(holds) > 0 {
		rec.Retained = holds[0].ID
	}
	t := unwind.New(d.settings, d.store, rec, d.callFor(rec))
	t.NeedsSweep = true

	// A guess has no record to hold its patience, so a tombstone does.
	waiting := d.store.Tombstone(d.key)
	if waiting.State != state.Deleting {
		waiting = state.Tombstone{State: state.Deleting, At: d.store.Clock.Now()}
	}
	var patientUntil time.Time
	if d.store.WriteTombstone(d.key, waiting) == nil {
		patientUntil = d.endOfPatience(waiting.At)
	}
	if err := t.RunPlugins(patientUntil, d.deadline); err != nil {
		d.Conf = t.List
		return err
	}
	if len(t.Pending()) > 0 {
		d.Warn(fmt.Errorf("this pod has no record, so no debt is kept for: %s", t.Reason()))
		t.Done, t.Reasons = append(t.Done, t.Pending()...), nil
	}
	rec.Retained = ""
	d.conclude(t)
	d.served = nil
	// With its record, the pod may have lost all that showed it to be the bridge's last.
	d.Warn(bridge.For(d.store, d.settings, chain.Getenv(d.call.Env, "PATH")).RemoveIfIdle(d.deadline))

	for _, path := range found.DamagedEntries {
		d.Warn(safefile.Remove(path))
	}
	if found.Record == policy.NoRecord || found.Record == policy.Damaged { // Any other may be sound, and is for a later pass.
		for _, hold := range holds {
			d.Warn(hold.Release(d.store))
		}
		d.Warn(d.store.RemoveDamaged(d.key))
	}
	return nil
}

// unclaimedHolds returns the holds of the attachment that surely no debt has.
func (d *deleting) unclaimedHolds() []retain.Hold {
	holds := slices.DeleteFunc(retain.Holds(d.store), func(h retain.Hold) bool { return !h.IsOf(d.key) })
	if len(holds) == 0 {
		return nil
	}
	owed, err := d.store.DebtsOf(d.key, "")
	return slices.DeleteFunc(holds, func(h retain.Hold) bool {
		return err != nil || slices.ContainsFunc(owed, func(debt *state.Record) bool { return debt.Holder() == h.Holder })
	})
}

// ClearDamaged tears down the dead attachment whose damaged record is in an ADD's way.
func ClearDamaged(c *settings.Settings, s *state.Store, call chain.Call, deadline time.Time) calllog.Warnings {
	call.NetNS = ""
	d := newDeleting(c, s, call, deadline)
	if err := d.delete(nil); err != nil {
		d.Warn(fmt.Errorf("the teardown of an earlier attachment failed: %s", d.Conf.Redact(err.Error())), s.RemoveDamaged(d.key))
	}
	return append(d.Warnings, d.debts.Warnings...)
}
