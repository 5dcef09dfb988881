package chain

import (
	"fmt"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
)

// Chain is a network with the binary of each of its plugins.
type Chain struct {
	List  *conflist.List
	Paths []string
}

// Progress is how far an ADD came.
type Progress struct {
	// Ran counts the plugins that were given their input, even if they failed.
	Ran int
	// Result is the last one that a plugin gave, or the incoming one.
	Result *Result
}

// Add runs the chain forwards, giving each plugin the result before it.
func (r *Runner) Add(c Chain, call Call, prev *Result, deadline time.Time) (Progress, error) {
	progress := Progress{Result: prev}
	defer r.Dismiss()
	r.Meanwhile = func() {
		r.StartEarly(c.Paths[1:], call)
		warmUp(c.List.Version)
	}
	for i, path := range c.Paths {
		prevJSON, err := progress.Result.ForPlugin(c.List.Version)
		if err != nil {
			return progress, err
		}
		p, err := r.start(path, call, deadline)
		if err != nil {
			return progress, err
		}
		progress.Ran++
		output, err := p.finish(call.Stdin(c.List, i, Prev(prevJSON)), deadline)
		if err != nil {
			return progress, err
		}
		result, err := ParseResult(output, c.List.Version)
		if err != nil {
			return progress, cnierr.New(cnierr.Decoding, "plugin %q gave no usable result: %w", c.List.Plugins[i].Type, err)
		}
		progress.Result = result
	}
	return progress, nil
}

// Each runs the chain forwards with the same extra keys, until a plugin fails.
func (r *Runner) Each(c Chain, call Call, extra conflist.Object, deadline time.Time) error {
	for i, path := range c.Paths {
		if _, err := r.Run(path, call, func() []byte { return call.Stdin(c.List, i, extra) }, deadline); err != nil {
			return err
		}
	}
	return nil
}

// All is Each, but goes on past a failure, as GC must. It returns the first.
func (r *Runner) All(c Chain, call Call, extra conflist.Object, deadline time.Time) error {
	var first error
	for i, path := range c.Paths {
		if _, err := r.Run(path, call, func() []byte { return call.Stdin(c.List, i, extra) }, deadline); err != nil && first == nil {
			first = fmt.Errorf("%s of plugin %q: %w", call.Verb, c.List.Plugins[i].Type, err)
		}
	}
	return first
}
