package teardown

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/cni/hostlocal"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/retain"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/noun/sweep"
	"github.com/cni-backstop/backstop/pkg/internal/sys/procs"
	"github.com/cni-backstop/backstop/pkg/internal/verb/request"
)

// job is one pass over one attachment, whose lock the caller holds.
type job struct {
	*request.Request
	rec  *state.Record
	list *conflist.List
	// call and prev are what the plugins get.
	call chain.Call
	prev func() *chain.Result
	// isPatient says whether a plugin's failure should still stop the pass.
	isPatient func() bool

	// done has the plugins whose DEL is not needed, or has succeeded.
	done []int
	// needsSweep is set from the start, or by the first step that goes wrong,
	// and cleared by a sweep that succeeds.
	needsSweep bool
	swept      bool
	// reasons says why something is owed.
	reasons []string
}

func newJob(r *request.Request, rec *state.Record, call chain.Call) *job {
	list, err := rec.List()
	if err != nil { // Only damage can cause this. The sweep needs no more than the name.
		r.Warn(fmt.Errorf("the recorded conf is damaged, so no plugin gets DEL: %w", err))
		list = &conflist.List{Name: rec.Provider}
	}
	call.Verb = chain.Del
	return &job{
		Request: r, rec: rec, list: list, call: call, needsSweep: err != nil,
		prev: sync.OnceValue(rec.ParsedResult), isPatient: func() bool { return false },
	}
}

// pending returns the plugins that still need DEL, last first.
func (j *job) pending() []int {
	var steps []int
	for i := range slices.Backward(j.list.Plugins) {
		if !slices.Contains(j.done, i) {
			steps = append(steps, i)
		}
	}
	return steps
}

// unwind gives each pending plugin its DEL. It returns the error that stopped it.
func (j *job) unwind(deadline time.Time) error {
	j.endLeftovers()
	steps := j.pending()
	runner := j.Runner(j.rec)
	if len(steps) > 1 {
		runner.Meanwhile = func() { runner.StartEarly(j.installed(steps[1:]), j.callWithRetained()) }
		defer runner.Dismiss()
	}
	for n, i := range steps {
		if i == 0 && j.needsSweep && j.rec.Via == state.ViaProvider {
			j.Warn(j.target().AddressRules())
		}
		err := j.del(runner, i, time.Now().Add(share(time.Until(deadline), len(steps)-n)))
		next := decide(err, err != nil && j.isPatient())
		if next == proceed {
			j.done = append(j.done, i)
			continue
		}
		j.needsSweep = true
		j.reasons = append(j.reasons, j.list.Plugins[i].Type+": "+j.list.Redact(err.Error()))
		j.endLeftovers()
		if next == stop {
			return err
		}
	}
	return nil
}

func (j *job) installed(steps []int) (paths []string) {
	for _, i := range steps {
		if binary, err := provider.FindBinary(j.list.Plugins[i].Type, j.call.Dirs()); err == nil {
			paths = append(paths, binary.Path)
		}
	}
	return paths
}

func (j *job) endLeftovers() {
	procs.End(j.rec.Groups, j.Store.Clock)
	j.rec.Groups = nil
}

// del runs plugin i: the installed binary, or the retained one if that cannot run.
func (j *job) del(runner *chain.Runner, i int, deadline time.Time) error {
	name, stdin := j.list.Plugins[i].Type, func() []byte { return j.stdin(i) }
	run := func(dirs []string) error {
		binary, err := provider.FindBinary(name, dirs)
		if err != nil {
			return chain.Unrunnable(err)
		}
		_, err = runner.Run(binary.Path, j.callWithRetained(), stdin, deadline)
		return err
	}
	err := run(j.call.Dirs())
	if chain.KindOf(err) != chain.CannotRun || j.rec.Retained == "" {
		return err
	}
	dir, dirErr := retain.In(j.Store).Dir(j.rec.Retained)
	if dirErr != nil {
		j.Warn(dirErr)
		return err
	}
	if retainedErr := run([]string{dir}); chain.KindOf(retainedErr) != chain.CannotRun {
		return retainedErr
	}
	return err
}

func (j *job) stdin(i int) []byte {
	var prev json.RawMessage
	if conflist.AtLeast(j.list.Version, "0.4.0") {
		prev, _ = j.prev().ForPlugin(j.list.Version) // DEL must work without one.
	}
	return j.call.Stdin(j.list, i, chain.Prev(prev))
}

// callWithRetained ends CNI_PATH with the retained folder once that has a
// binary which the others lack. Until then the provider sees no trace of Backstop.
func (j *job) callWithRetained() chain.Call {
	shelf := retain.In(j.Store)
	if j.rec.Retained == "" || !shelf.Supplements(j.rec.Retained, j.list, j.call.Dirs()) {
		return j.call
	}
	dir, err := shelf.Dir(j.rec.Retained)
	if err != nil {
		j.Warn(err)
		return j.call
	}
	return j.call.WithDirs(dir)
}

// canRun reports whether there is a binary for any pending plugin.
func (j *job) canRun() bool {
	dirs := j.call.Dirs()
	if dir, err := retain.In(j.Store).Dir(j.rec.Retained); err == nil {
		dirs = append(dirs, dir)
	}
	return slices.ContainsFunc(j.pending(), func(i int) bool {
		_, err := provider.FindBinary(j.list.Plugins[i].Type, dirs)
		return err == nil
	})
}

func (j *job) target() sweep.Target {
	t := sweep.Target{
		Owner: hostlocal.Owner(j.rec.Key), List: j.list,
		HasSibling: j.Store.HasSibling(j.rec.Key), Path: chain.Getenv(j.call.Env, "PATH"),
	}
	if !j.rec.ForeignLink {
		t.NetNS = j.call.NetNS
	}
	return t
}

// cleanUp does Backstop's own part, after the plugins: it takes a pod off the
// bridge, and sweeps if that is needed.
func (j *job) cleanUp(deadline time.Time) {
	// Even a late call must get a moment for a lock, or the lease would stay.
	if least := time.Now().Add(time.Second); deadline.Before(least) {
		deadline = least
	}
	var err error
	if j.rec.Via == state.ViaFallback {
		err = j.BridgeOf(j.rec).Detach(j.rec.Key, j.rec.ParsedResult().Addresses(), deadline)
	}
	if j.needsSweep && (j.rec.Via == state.ViaProvider || j.rec.Conf != nil) {
		err = errors.Join(err, j.target().Run(deadline))
		j.swept = true
	}
	if j.needsSweep = err != nil; j.needsSweep {
		j.reasons = append(j.reasons, err.Error())
	}
}

func (j *job) isFinished() bool { return len(j.pending()) == 0 && !j.needsSweep }

func (j *job) reason() string { return strings.Join(j.reasons, "; ") }
