package attach

import (
	"fmt"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/retain"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/podns"
)

// intent is a record that is visible, and on its way to the disk.
type intent struct {
	*state.Record
	// writeErr says why the record is not visible, or, after wait, not durable.
	writeErr error
	synced   <-chan error
	retained <-chan error
}

// begin records rec, with p's plugins if p is set. The slow parts, syncing the
// record and copying binaries, go on while the pod is attached.
func (a *adding) begin(rec *state.Record, p *provider.Provider) *intent {
	const longestCopy = 30 * time.Second
	rec.HadNetNS, rec.ForeignLink = podns.Exists(rec.NetNS), a.hadLink
	var set retain.Set
	if p != nil {
		rec.Conf, rec.RuntimeConfig = p.List.JSON(), a.Call.Capabilities(p.List)
		if a.Config.Teardown.Retain {
			set = retain.SetOf(p, a.Call.Dirs())
		}
	}
	rec.Retained = set.ID
	in := &intent{Record: rec, writeErr: a.Store.Begin(rec)}
	if in.writeErr != nil {
		return in
	}
	in.synced = background(rec.Sync)
	if shelf := retain.In(a.Store); !shelf.TryHold(set, rec.Holder()) {
		deadline := time.Now().Add(min(longestCopy, time.Until(a.deadline)))
		in.retained = background(func() error { return shelf.Hold(set, rec.Holder(), deadline) })
	}
	return in
}

// wait returns once the slow parts are done.
func (a *adding) wait(in *intent) {
	if in.synced != nil {
		in.writeErr = <-in.synced
	}
	if in.retained != nil {
		a.Warn(<-in.retained)
	}
}

func background(work func() error) <-chan error {
	done := make(chan error, 1)
	go func() {
		defer func() {
			if p := recover(); p != nil {
				done <- fmt.Errorf("internal error: %v", p)
			}
		}()
		done <- work()
	}()
	return done
}
