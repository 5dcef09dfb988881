package chain

import (
	"debug/buildinfo"
	"path"
	"slices"
	"strings"
	"time"
)

// isInert reports whether the program at binary is known to do nothing before
// it has read its input. A file name proves nothing, so this asks the program's
// build information.
func isInert(binary string) bool {
	const reference = "github.com/containernetworking/plugins/plugins/"
	known := []string{"main/bridge", "main/ptp", "meta/bandwidth", "meta/firewall", "meta/portmap", "meta/tuning"}
	if !slices.ContainsFunc(known, func(name string) bool { return path.Base(name) == path.Base(binary) }) {
		return false
	}
	info, err := buildinfo.ReadFile(binary)
	if err != nil {
		return false
	}
	name, isReference := strings.CutPrefix(info.Path, reference)
	return isReference && slices.Contains(known, name)
}

// StartEarly starts those of the plugins at paths that are inert, so that each
// has booted by its turn. The caller then calls Dismiss.
func (r *Runner) StartEarly(paths []string, call Call) {
	r.earlyPath = call.Path
	for _, binary := range paths {
		if !isInert(binary) {
			continue
		}
		// One that cannot start now gets a proper attempt, and error, at its turn.
		if p, err := r.launch(binary, call, time.Time{}); err == nil {
			r.early = append(r.early, p)
		}
	}
}

func (r *Runner) takeEarly(binary string, call Call) *process {
	i := slices.IndexFunc(r.early, func(p *process) bool { return p.path == binary })
	if i < 0 || call.Path != r.earlyPath {
		return nil
	}
	p := r.early[i]
	r.early = slices.Delete(r.early, i, i+1)
	return p
}

// Dismiss ends the plugins whose turn never came.
func (r *Runner) Dismiss() {
	for _, p := range r.early {
		p.kill()
		p.close()
	}
	r.early = nil
}
