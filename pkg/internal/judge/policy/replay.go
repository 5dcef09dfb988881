package policy

import "time"

// The bounds on debts.
const (
	MaxDebts   = 4096
	MaxDebtAge = 7 * 24 * time.Hour
)

// Neighbours says which live attachments a debt's DEL could be taken for.
type Neighbours struct {
	// SameKey has the debt's container ID and interface, on any network.
	SameKey Answer
	// SameContainer and SameName are on the debt's provider.
	SameContainer, SameName Answer
	// Doubt says why an answer is Unknown.
	Doubt string
}

// Debt is what decides whether a debt may run.
type Debt struct {
	Neighbours
	// OwesPlugins is false if only the sweep is owed. CanRun says that one of them has a binary.
	OwesPlugins, CanRun bool
	// ByPodName says that the provider may file its state under the pod's name.
	ByPodName bool
	// MayBeRetried says that the runtime may send DEL again, so the pod may still have its interface.
	MayBeRetried bool
}

// Replay is how much of a debt may be done now.
type Replay struct {
	RunPlugins, Sweep bool
	// Obstacle says what the plugins must wait for.
	Obstacle string
}

// PlanReplay lets nothing run that could harm a pod which is, or may be, live.
func PlanReplay(d Debt) Replay {
	maySweep := !d.MayBeRetried || !d.OwesPlugins
	obstacle := func(a Answer, what string) string {
		if a == Unknown {
			return "cannot tell whether " + what + ": " + d.Doubt
		}
		return what
	}
	switch {
	case d.SameKey != No: // Nothing that is filed under its container ID is the debt's any more.
		return Replay{Obstacle: obstacle(d.SameKey, "a live attachment has the same container ID and interface")}
	case !d.CanRun:
		return Replay{Sweep: maySweep}
	case d.SameContainer != No: // portmap files its rules under the container's ID alone.
		return Replay{Sweep: maySweep, Obstacle: obstacle(d.SameContainer, "its container has another interface on this provider")}
	case d.SameName != No && d.ByPodName:
		return Replay{Sweep: maySweep, Obstacle: obstacle(d.SameName, "a pod of the same name lives on this provider")}
	}
	return Replay{RunPlugins: true, Sweep: maySweep}
}

// GivesUp reports whether a debt that remains after plan is dropped. One that had to wait was not tried.
func GivesUp(plan Replay, age time.Duration) bool {
	return plan.Obstacle == "" && age > MaxDebtAge
}

// Pause returns the time before a debt that remains after plan is worth another look.
func Pause(plan Replay, attempts int, age time.Duration) time.Duration {
	const longest, lastDoubling = time.Minute, 6
	switch {
	case plan.Obstacle != "": // The DEL of the pod that is in its way comes back to it.
		return longest
	case plan.RunPlugins:
		return min(time.Second<<min(attempts, lastDoubling), longest)
	}
	return max(time.Second, min(age/4, longest))
}
