package attach

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/rtcache"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/verb/request"
)

// absence is what is known about a provider that is missing.
type absence struct {
	duration time.Duration
	// served says that a provider has ever served a pod on this node.
	served bool
	// rebooted says that it has not yet done so in this boot.
	rebooted bool
	// hasPods says that pods which it attached are still there.
	hasPods bool
}

// refuseAll says why no pod may use the bridge now, or returns nil.
func refuseAll(f settings.Fallback, a absence) error {
	var cause string
	switch {
	case f.When == settings.WhenNever:
		return fmt.Errorf(`"fallback.when" is %q`, f.When)
	case f.When == settings.WhenBootstrap && a.served:
		return fmt.Errorf(`"fallback.when" is %q, and a provider has served this node`, f.When)
	case f.Pods != nil && len(f.Pods) == 0:
		return errors.New(`"fallback.pods" is empty`)
	case a.duration >= f.Hold:
		return nil
	case a.hasPods:
		cause = "its pods are still here"
	case a.rebooted:
		cause = "the node has rebooted since it last served"
	default:
		return nil
	}
	return fmt.Errorf(`the provider may only be restarting, as %s: it has been missing for %s, and "fallback.hold" is %s`,
		cause, a.duration.Truncate(time.Second), f.Hold)
}

// refusePod says why this pod may not use the bridge, or returns nil.
func refusePod(f settings.Fallback, pod string) error {
	switch {
	case f.Pods != nil && !matchesAny(f.Pods, pod):
		return fmt.Errorf(`pod %q is not in "fallback.pods"`, pod)
	case matchesAny(f.ExcludePods, pod):
		return fmt.Errorf(`pod %q is in "fallback.excludePods"`, pod)
	}
	return nil
}

// matchesAny takes a container that is no pod for one with an empty namespace and name.
func matchesAny(globs []string, pod string) bool {
	if pod == "" {
		pod = "/"
	}
	return slices.ContainsFunc(globs, func(glob string) bool {
		matches, _ := path.Match(glob, pod) // The config has checked each glob.
		return matches || glob == "*"
	})
}

// Refusal says why no pod may use the bridge while the provider is missing, or
// returns nil. It changes nothing.
func Refusal(r *request.Request) error {
	return refuseAll(r.Config.Fallback, survey(r))
}

// survey reads the records and the runtime's cache only if they can decide the matter.
func survey(r *request.Request) absence {
	history, f, c := r.History(), r.Config.Fallback, r.Store.Clock
	a := absence{served: history.Served, rebooted: c.IsEarlier(history.ServedBoot)}
	if since := history.MissingSince; since.Uptime != 0 && !c.IsEarlier(since.Boot) {
		a.duration = c.Since(since)
	}
	if refuseAll(f, a) != nil || a.duration >= f.Hold && f.When != settings.WhenBootstrap {
		return a
	}
	a.hasPods = history.Served && hasProviderPods(r) || len(provider.Direct(r.Config, rtcache.Read(rtcache.Dir))) > 0
	a.served = a.served || a.hasPods
	return a
}

func hasProviderPods(r *request.Request) bool {
	listing, _ := r.Store.Records()
	return slices.ContainsFunc(listing.Records, func(rec *state.Record) bool {
		return rec.Via == state.ViaProvider && rec.Network == r.Config.Network && rec.State == state.Attached && r.Store.IsLive(rec)
	})
}
