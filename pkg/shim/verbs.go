package shim

import (
	"cmp"
	"encoding/json"
	"io"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/noun/calllog"
	"github.com/cni-backstop/backstop/pkg/internal/noun/loopback"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/verb/attach"
	"github.com/cni-backstop/backstop/pkg/internal/verb/request"
	"github.com/cni-backstop/backstop/pkg/internal/verb/teardown"
)

// serve runs the verb, and logs the call.
func serve(in *input, stderr io.Writer) (json.RawMessage, error) {
	start := time.Now()
	c, configErr := settings.Parse(in.entry, in.network, in.version)
	r := request.New(c, in.call, stderr)
	r.Prev = in.entry.Get("prevResult")
	r.Log = calllog.Entry{Time: start, Verb: in.call.Verb, ContainerID: in.call.ContainerID, Pod: chain.Pod(in.call.Args)}
	if configErr != nil {
		configErr = cnierr.New(cnierr.Config, "Backstop's entry in network %q is wrong: %w", in.network, configErr)
	}

	answer, err := guarded(func() (json.RawMessage, error) { return runVerb(r, in, configErr) })
	r.Log.Outcome = cmp.Or(r.Log.Outcome, calllog.OK)
	if err != nil {
		r.Log.Outcome, r.Log.Code, r.Log.Error = calllog.Failed, cnierr.Wire(err).Code, cmp.Or(r.Log.Error, err.Error())
	}
	// STATUS comes every few seconds, and would fill the runtime's own log.
	if logErr := calllog.Append(c.StateDir, r.Log); in.call.Verb != chain.Status {
		r.Warn(logErr)
	}
	return answer, err
}

func runVerb(r *request.Request, in *input, configErr error) (json.RawMessage, error) {
	start, timeouts := r.Log.Time, r.Config.Timeouts
	switch verb := r.Call.Verb; {
	case verb == chain.Add && configErr != nil:
		return nil, attach.Refuse(r, configErr)
	case verb == chain.Add:
		return attach.Add(r, start.Add(timeouts.Add))
	case verb == chain.Del:
		r.Warn(configErr)
		return nil, teardown.Delete(r, start.Add(timeouts.Del))
	case verb == chain.Check:
		r.Warn(configErr)
		return nil, attach.Check(r, start.Add(timeouts.Add))
	case verb == chain.Status && configErr != nil:
		return nil, cnierr.New(cnierr.NotAvailable, "%w", configErr)
	case verb == chain.Status:
		return nil, attach.Status(r)
	case configErr != nil:
		return nil, configErr
	}
	return nil, teardown.Collect(r, in.entry, start.Add(timeouts.Del))
}

// serveLoopback keeps no state, and its DEL cannot fail: lo goes with the namespace.
func serveLoopback(in *input) (json.RawMessage, error) {
	if in.call.Verb == chain.Check {
		return nil, loopback.Check(in.call.NetNS)
	}
	if in.call.Verb != chain.Add {
		return nil, nil
	}
	typed, err := loopback.Add(in.call.NetNS)
	if prev := in.entry.Get("prevResult"); err != nil || prev != nil {
		return prev, err
	}
	result, err := chain.NewResult(typed)
	if err != nil {
		return nil, err
	}
	return result.ForRuntime(in.version)
}
