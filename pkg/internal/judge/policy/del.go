package policy

import (
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/noun/profile"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
)

// Traces is what a node has of one attachment. Each field matters only if
// those before it have not decided, so it need not be read until then.
type Traces struct {
	Record Record
	// Tombstone is empty if there is none.
	Tombstone state.State
	HasDebts  bool
	// IsOlder says that the runtime's cache has it as a provider's, and that it is surely not on the bridge.
	IsOlder bool
	// MayBeRepeat says that a read failed, and that the runtime shows no sign of still having the attachment.
	MayBeRepeat bool
}

// Source is what a DEL works from.
type Source int

// The sources.
const (
	FromRecord Source = iota
	FromDebts
	FromCache
	// FromGuess is the bridge, or else today's provider. It can owe only the sweep.
	FromGuess
	AlreadyGone
	// FromNothing leaves the attachment to a later pass.
	FromNothing
)

// SourceOf is the top of the DEL ladder.
func SourceOf(t Traces) Source {
	switch {
	case t.Record == OfThisBoot:
		return FromRecord
	case t.Record == OfEarlierBoot:
		return FromDebts
	case t.Record == NoRecord && t.Tombstone == state.Gone:
		return AlreadyGone
	case t.Record == NoRecord && (t.HasDebts || t.Tombstone == state.Owed):
		return FromDebts
	case t.IsOlder:
		return FromCache
	case t.MayBeRepeat: // A guess could harm the pod that has its name by now.
		return FromNothing
	}
	return FromGuess
}

// Step is what a teardown does after one run of one plugin's DEL.
type Step int

// The steps.
const (
	NextPlugin Step = iota
	// RunCopy tries again with the retained binaries.
	RunCopy
	// Stop gives the runtime the error, so that it tries again.
	Stop
	// Owe makes the plugin's DEL a debt, and goes on.
	Owe
)

// AfterPlugin is the rest of the DEL ladder. hasCopy is false once the copy was tried.
func AfterPlugin(err error, hasCopy, isPatient bool) Step {
	kind := chain.KindOf(err)
	switch {
	case err == nil:
		return NextPlugin
	case (kind == chain.CannotRun || kind == chain.CalleeMissing) && hasCopy:
		return RunCopy
	case (kind == chain.Failed || kind == chain.TimedOut) && isPatient:
		return Stop
	}
	return Owe
}

// MainDel is one DEL of the first plugin of a chain.
type MainDel struct {
	profile.Profile
	Err error
	// IsLate says that it had no namespace, and HasCache that it had the file in CacheDir.
	IsLate, HasCache bool
	// Refused says that the ADD had failed.
	Refused bool
	// NoSign says what showed the provider's agent to be down, if its DEL hides that.
	NoSign string
}

// Believe returns the error that a DEL's answer stands for.
func Believe(d MainDel) error {
	late := d.LateDel
	if d.HasCache || d.CacheDir != "" && d.Refused { // With no file, that ADD had called nothing yet.
		late = d.CachedLateDel
	}
	switch {
	case d.Err != nil && d.IsLate && d.HasFreed(d.Err.Error()):
		return nil
	case d.Err != nil:
		return d.Err
	case d.SwallowsErrors && d.NoSign != "":
		return chain.Unfreed("it does so even with its agent down, and " + d.NoSign)
	case d.IsLate && late == profile.FreesNothing:
		return chain.Unfreed("without the pod's namespace it frees nothing")
	}
	return nil
}

// Share returns the time for the next of n plugins, out of what is left. A part
// stays for the sweep. While a failure would stop the teardown anyway, the
// plugin gets all the rest; afterwards one that hangs must not starve the others.
func Share(left time.Duration, n int, isPatient bool) time.Duration {
	if left -= min(left/10, time.Second); isPatient {
		return left
	}
	return left / time.Duration(n)
}
