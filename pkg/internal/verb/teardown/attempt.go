package teardown

import (
	"cmp"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/noun/calllog"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
	"github.com/cni-backstop/backstop/pkg/internal/verb/request"
)

// replayLocked makes one attempt on a debt. starting, if set, is an intent that
// the provider has not seen yet, so it is not in the way.
func replayLocked(r *request.Request, rec, starting *state.Record, deadline time.Time) Replay {
	defer rec.Close()
	entry, debt := EntryOf(rec, ""), rec.Debt
	j := newJob(r, rec, replayCall(r, rec))
	j.done, j.needsSweep = debt.Done, !debt.Swept
	ran, obstacle := j.attempt(starting, deadline)

	attempt := Replay{Debt: rec, Outcome: StillOwed, Reason: cmp.Or(obstacle, j.reason(), debt.Reason), Pause: recheck(r.Store.Age(debt))}
	if obstacle != "" {
		attempt.Outcome = Waiting
	}
	switch {
	case j.isFinished():
		attempt = Replay{Debt: rec, Outcome: Settled}
		r.Warn(Discard(r.Store, rec))
	case r.Store.Age(debt) > MaxDebtAge:
		return giveUpDebt(r, rec)
	case ran: // Only a provider that ran earns a back-off. An absent one is tried as soon as it is back.
		debt.Attempts++
		attempt.Pause = backOff(debt.Attempts)
		j.owe(rec.State, attempt.Pause)
	case j.swept || r.Store.Clock.Since(debt.AgeAt) > time.Hour: // Saving carries its age over the next reboot.
		j.owe(rec.State, 0)
	}
	if ran || j.swept || !attempt.Remains() {
		entry.Verb, entry.Reason, entry.Swept = calllog.Replay, attempt.Reason, j.swept
		if attempt.Remains() {
			entry.Outcome = calllog.Owed
		}
		r.Warn(calllog.Append(r.Store.Dir, entry))
	}
	return attempt
}

// attempt does as much of a debt as is safe. It reports whether it ran any
// plugin, and what, if anything, is in the way.
func (j *job) attempt(starting *state.Record, deadline time.Time) (ran bool, obstacle string) {
	if isKeyInUse(j.Request, j.rec.Key) {
		return false, "a live attachment has the same container ID and interface"
	}
	if j.canRun() {
		live := liveOnes(j.Request, starting)
		if obstacle = live.obstacleTo(j.rec); obstacle == "" {
			prev := live.safeResult(j.rec)
			j.prev, ran = func() *chain.Result { return prev }, true
			_ = j.unwind(deadline) // Without patience nothing stops it.
		}
	}
	// While the runtime may still retry, the pod's interface may still have its address.
	mayBeRetried := j.rec.State == state.Deleting && j.Store.IsLive(j.rec) && j.rec.DelBegan != nil &&
		j.Store.Clock.Since(*j.rec.DelBegan) < j.Config.Teardown.Patience
	if j.needsSweep && (!mayBeRetried || len(j.pending()) == 0) {
		j.cleanUp(deadline)
	}
	return ran, obstacle
}

// replayCall has no namespace, since its path may be another pod's by now.
func replayCall(r *request.Request, debt *state.Record) chain.Call {
	call := chain.Call{
		ContainerID: debt.ContainerID, IfName: debt.IfName, Args: debt.Args, RuntimeConfig: debt.RuntimeConfig,
		Env: r.Call.Env, Path: r.Call.Path,
	}
	// Whoever can write the debt could otherwise choose what runs as root.
	if safefile.CheckPrivate(r.Store.Dir) != nil {
		return call
	}
	if debt.Path != "" {
		call.Env = chain.Setenv(call.Env, "PATH", debt.Path)
	}
	call.Path = debt.CNIPath
	return call.WithDirs(r.Call.Dirs()...)
}
