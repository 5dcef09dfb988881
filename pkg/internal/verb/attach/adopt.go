package attach

import (
	"errors"
	"fmt"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/judge/inventory"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/retain"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
	"github.com/cni-backstop/backstop/pkg/internal/verb/unwind"
)

// Adopt gives each live pod that is older than Backstop a record and retained
// binaries. call has the runtime's CNI_PATH and PATH. It may be repeated.
func Adopt(c *settings.Settings, s *state.Store, call chain.Call) (adopted []*state.Record, err error) {
	inv := inventory.New(c, s)
	all, err := inv.All()
	for _, a := range all {
		if !a.IsOlder() || !a.IsPod() || a.Life != inventory.Live {
			continue
		}
		lock, lockErr := s.LockAttachment(a.Key, flock.Now)
		if lockErr == nil && inv.OlderOn(a.Provider, a.Key) != nil { // A DEL may have come meanwhile.
			if lockErr = adopt(c, s, a.Record, call.WithDirs(c.BinDirs...)); lockErr == nil {
				adopted = append(adopted, a.Record)
			}
		}
		if lock.Unlock(); lockErr != nil && !errors.Is(lockErr, flock.ErrBusy) {
			err = errors.Join(err, fmt.Errorf("protect pod %s: %w", a.Pod(), lockErr))
		}
	}
	return adopted, err
}

func adopt(c *settings.Settings, s *state.Store, rec *state.Record, call chain.Call) error {
	defer rec.Close()
	rec.SetPaths(call)
	var set retain.Set
	if list, _ := rec.List(); c.Teardown.Retain {
		set = retain.SetOf(provider.Recorded(list, c.ConfDir, call.Dirs()), call.Dirs())
	}
	rec.Retained = set.ID
	if err := s.Begin(rec); err != nil {
		return err
	}
	isWhole, err := retain.HoldOf(rec).Take(s)
	if err == nil && !isWhole {
		err = set.Copy(s)
	}
	return errors.Join(err, rec.Sync(), s.UpdateProvider(c.Network, func(h *state.ProviderHistory) { h.Served, h.ServedBoot = true, s.Clock.Boot }))
}

// Disown drops the record of a live pod, which goes on without Backstop. It runs no plugin.
func Disown(s *state.Store, key state.Key) error {
	const patience = 5 * time.Second
	lock, err := s.LockAttachment(key, time.Now().Add(patience))
	if err != nil {
		return err
	}
	defer lock.Unlock()
	rec, err := s.Load(key)
	if rec == nil {
		return err
	}
	return unwind.Discard(s, rec)
}
