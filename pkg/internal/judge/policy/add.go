package policy

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
)

// Absence is what is known about a provider that is missing. Only then may the bridge serve.
type Absence struct {
	Duration time.Duration
	// Served says that a provider has ever served a pod on this node.
	Served Answer
	// Rebooted says that it has not yet done so in this boot.
	Rebooted bool
	// Pods says that pods which it attached are still there.
	Pods Answer
	// Doubt says why an answer is Unknown.
	Doubt string
}

// RefuseAll says why no pod may use the bridge now, or returns nil.
func RefuseAll(f settings.Fallback, a Absence) error {
	served := max(a.Served, a.Pods)
	hold := func(cause string) error {
		return fmt.Errorf(`the provider may only be restarting, as %s: it has been missing for %s, and "fallback.hold" is %s`,
			cause, a.Duration.Truncate(time.Second), f.Hold)
	}
	switch {
	case f.When == settings.WhenNever:
		return fmt.Errorf(`"fallback.when" is %q`, f.When)
	case f.When == settings.WhenBootstrap && served == Yes:
		return fmt.Errorf(`"fallback.when" is %q, and a provider has served this node`, f.When)
	case f.When == settings.WhenBootstrap && served == Unknown:
		return fmt.Errorf(`"fallback.when" is %q, and a provider may have served this node: %s`, f.When, a.Doubt)
	case f.Pods != nil && len(f.Pods) == 0:
		return errors.New(`"fallback.pods" is empty`)
	case a.Duration >= f.Hold:
		return nil
	case a.Pods == Yes:
		return hold("its pods are still here")
	case a.Rebooted:
		return hold("the node has rebooted since it last served")
	case a.Pods == Unknown || a.Served == Unknown:
		return hold("its pods may still be here (" + a.Doubt + ")")
	}
	return nil
}

// RefusePod says why this pod may not use the bridge, or returns nil. A
// container that is no pod has an empty namespace and name.
func RefusePod(f settings.Fallback, pod string) error {
	matches := func(glob string) bool {
		is, _ := path.Match(glob, cmp.Or(pod, "/")) // The settings have checked each glob.
		return is || glob == "*"
	}
	switch {
	case f.Pods != nil && !slices.ContainsFunc(f.Pods, matches):
		return fmt.Errorf(`pod %q is not in "fallback.pods"`, pod)
	case slices.ContainsFunc(f.ExcludePods, matches):
		return fmt.Errorf(`pod %q is in "fallback.excludePods"`, pod)
	}
	return nil
}

// Repeat is what an ADD does about an earlier attachment with its container ID and interface.
type Repeat int

// The ways to meet an earlier attachment.
const (
	// Proceed leaves whatever record there is alone.
	Proceed Repeat = iota
	// Replace first tears the earlier attachment down.
	Replace
	RefuseAsAttached
	RefuseAsNewer
)

// OnRepeat decides from the earlier record, and from whether its interface is still there.
func OnRepeat(earlier Record, link Answer, hasPrevResult bool) Repeat {
	switch {
	case earlier == NoRecord, earlier == Unreadable: // A state folder in trouble stops no provider's pod.
		return Proceed
	case earlier == OfNewerFormat:
		return RefuseAsNewer
	case earlier == OfEarlierBoot, link == No:
		return Replace
	case earlier == Damaged && hasPrevResult: // The interface is that of the plugin before Backstop.
		return Proceed
	}
	return RefuseAsAttached
}
