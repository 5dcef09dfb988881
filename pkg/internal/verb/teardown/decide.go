// Package teardown ends attachments: DEL, the rollback of a failed ADD, GC, and
// the replay of what those had to leave owed.
package teardown

import (
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
)

// move is what a teardown does after one plugin's DEL.
type move int

const (
	// proceed: the plugin has cleaned up.
	proceed move = iota
	// owe: its DEL becomes a debt, and the teardown goes on.
	owe
	// stop: the runtime gets the error, and should try again.
	stop
)

func decide(err error, isPatient bool) move {
	if err == nil {
		return proceed
	}
	if kind := chain.KindOf(err); isPatient && (kind == chain.Failed || kind == chain.TimedOut) {
		return stop
	}
	return owe
}

// share returns the time for the next of n plugins, out of what is left. A part
// stays for the sweep. What a quick plugin does not use goes to the later ones,
// of which the last is the provider's main plugin.
func share(left time.Duration, n int) time.Duration {
	const longestReserve = 3 * time.Second
	return (left - min(left/10, longestReserve)) / time.Duration(n)
}

// backOff returns the pause after a debt's nth failed replay.
func backOff(attempts int) time.Duration {
	const longest, lastDoubling = time.Minute, 6
	return min(time.Second<<min(attempts, lastDoubling), longest)
}

// recheck returns the pause for a debt that could not be tried at all.
func recheck(age time.Duration) time.Duration {
	return max(time.Second, min(age/4, time.Minute))
}
