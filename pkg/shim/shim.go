// Package shim is the Backstop CNI plugin, for a main package to run. A
// multi-call binary can embed it.
package shim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/cni-backstop/backstop/pkg/internal/buildinfo"
	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/noun/loopback"
)

// Process is the plugin's view of its process.
type Process struct {
	// Name is the path that the program was run by. Under the file name
	// "loopback" it acts as the loopback plugin.
	Name string
	// Env is the environment, as from os.Environ.
	Env            []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Run serves one CNI call, and returns the exit status.
func Run(p Process) int {
	in := &input{call: chain.FromEnv(p.Env)}
	answer, err := guarded(func() (json.RawMessage, error) { return dispatch(p, in) })
	status := 0
	if err != nil {
		answer, status = errorJSON(err, in.version), 1
	}
	if answer == nil {
		return status
	}
	if _, err := p.Stdout.Write(append(answer, '\n')); err != nil {
		return 1
	}
	return status
}

func dispatch(p Process, in *input) (json.RawMessage, error) {
	switch in.call.Verb {
	case "":
		// Nomad learns a plugin's version by running it like this.
		_, err := fmt.Fprintf(p.Stderr, "CNI backstop plugin %s\nCNI protocol versions supported: %s\n",
			buildinfo.Version, strings.Join(conflist.Versions, ", "))
		return nil, err
	case chain.Version:
		return fmt.Appendf(nil, `{"cniVersion":%q,"supportedVersions":["%s"]}`,
			newestVersion(), strings.Join(conflist.Versions, `","`)), nil
	}
	if err := in.read(p.Stdin); err != nil {
		return nil, err
	}
	if filepath.Base(p.Name) == loopback.Name {
		return serveLoopback(in)
	}
	return serve(in, p.Stderr)
}

// guarded turns a panic into an error that the runtime can show.
func guarded(work func() (json.RawMessage, error)) (answer json.RawMessage, err error) {
	defer func() {
		if p := recover(); p != nil {
			answer, err = nil, cnierr.New(cnierr.Internal, "internal error in Backstop %s, please report it: %v", buildinfo.Version, p)
		}
	}()
	return work()
}

func errorJSON(err error, version string) json.RawMessage {
	data, _ := json.Marshal(struct { // Strings and a number always marshal.
		CNIVersion string `json:"cniVersion"`
		*types.Error
	}{cmp.Or(version, newestVersion()), cnierr.Wire(err)})
	return data
}

func newestVersion() string { return conflist.Versions[len(conflist.Versions)-1] }
