package policy

import (
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
)

// Readiness is the evidence on a provider. Each text is empty if it has nothing against it.
type Readiness struct {
	// Incomplete says why its files are not all there, and NoSign what it has not yet shown.
	Incomplete, NoSign string
	// Status is its answer to STATUS.
	Status        string
	LastAddFailed bool
}

// NotReady says why a provider would not serve a pod now, or returns "".
func NotReady(r Readiness) string {
	switch {
	case r.Incomplete != "":
		return r.Incomplete
	case r.NoSign != "":
		return "it has not come up: " + r.NoSign
	case r.Status != "":
		return "it answers STATUS with: " + r.Status
	case r.LastAddFailed:
		return "its latest ADD failed"
	}
	return ""
}

// SlowStatus says how long to wait for a provider's STATUS, and whether it
// still counts as ready if it has not answered by then. containerd gives STATUS
// no deadline, and is blocked by one that hangs; but a failure makes the node
// NotReady, which evicts its pods.
func SlowStatus(last state.StatusHistory, slowFor time.Duration) (wait time.Duration, isReady bool) {
	const short, long, trust, longestTrust = 2 * time.Second, 10 * time.Second, time.Minute, 2 * time.Minute
	switch {
	case !last.Succeeded, slowFor >= longestTrust:
		return long, false
	case slowFor >= trust: // A provider that is always slow gets to answer now and then.
		return long, true
	}
	return short, true
}
