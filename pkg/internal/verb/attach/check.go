package attach

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/judge/inventory"
	"github.com/cni-backstop/backstop/pkg/internal/judge/policy"
	"github.com/cni-backstop/backstop/pkg/internal/noun/bridge"
	"github.com/cni-backstop/backstop/pkg/internal/noun/calllog"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/procs"
)

// Check is CHECK. prev is the runtime's prevResult.
func Check(c *settings.Settings, s *state.Store, call chain.Call, prev json.RawMessage, deadline time.Time) (report calllog.Report, _ error) {
	report.Warn(provider.NoticeReturn(c, s, call.Dirs()))
	rec := recordToCheck(inventory.New(c, s), call, prev)
	if rec == nil || rec.State != state.Attached {
		return report, cnierr.New(cnierr.UnknownContainer, "container %s has no attachment on interface %q", call.ContainerID, call.IfName)
	}
	report.Via, report.Network = string(rec.Via), rec.Provider
	if rec.Via == state.ViaFallback {
		if err := bridge.Of(s, rec, "").Check(rec.Key, call.NetNS, rec.ParsedResult().Current()); err != nil {
			return report, fmt.Errorf("the attachment on bridge %s is broken: %w", rec.Bridge, err)
		}
		return report, nil
	}
	list, err := rec.List()
	if err != nil {
		return report, cnierr.New(cnierr.IO, "the recorded conf is damaged: %w", err)
	}
	if !conflist.AtLeast(list.Version, "0.4.0") || list.DisableCheck {
		report.Reason = "the provider has no CHECK"
		return report, nil
	}
	p := provider.Recorded(list, call.Dirs())
	if p.Err != nil {
		return report, cnierr.New(cnierr.TryAgain, "%w", p.Err)
	}
	if prev, err = rec.ParsedResult().ForPlugin(list.Version); err != nil {
		return report, err
	}
	report.Conf = list
	return report, p.Chain().Each(call, chain.Prev(prev), deadline)
}

// recordToCheck finds the attachment as DEL would. A pod may have no record
// and yet be sound: it may be older than Backstop, or the disk was full.
func recordToCheck(inv *inventory.Inventory, call chain.Call, prev json.RawMessage) *state.Record {
	switch found := inv.Trace(call); policy.SourceOf(found.Traces) {
	case policy.FromRecord:
		return found.Own
	case policy.FromCache:
		return found.Older.Record
	case policy.FromGuess:
		if rec, _ := inv.Guess(call, prev, found.OnBridge); (rec.Conf != nil || found.OnBridge) && !procs.IsNested() {
			return rec
		}
	default:
	}
	return nil
}
