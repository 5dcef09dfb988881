package shim

import (
	"errors"
	"io"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// input is a call that has passed the checks of the CNI spec.
//
// The library's skel makes the same checks, but reads stdin without a bound,
// fails a DEL over its namespace or an empty CNI_PATH, and drops the context of
// wrapped errors.
type input struct {
	call             chain.Call
	entry            conflist.Object
	network, version string
}

// longestName bounds what becomes part of a file name. Only ADD checks it, since a DEL must not stick.
const longestName = 240

// demands is what a verb needs.
type demands struct {
	container, namespace bool
	sinceVersion         string
}

func demandsOf(verb string) (demands, bool) {
	switch verb {
	case chain.Add:
		return demands{container: true, namespace: true}, true
	case chain.Del:
		return demands{container: true}, true
	case chain.Check:
		return demands{container: true, namespace: true, sinceVersion: "0.4.0"}, true
	case chain.Status, chain.GC:
		return demands{sinceVersion: "1.1.0"}, true
	}
	return demands{}, false
}

func (in *input) read(stdin io.Reader) error {
	call := in.call
	needs, isKnown := demandsOf(call.Verb)
	switch {
	case !isKnown:
		return cnierr.New(cnierr.Environment, "unknown CNI_COMMAND %.64q", call.Verb)
	case needs.container && !conflist.IsName(call.ContainerID):
		return cnierr.New(cnierr.Environment, "CNI_CONTAINERID is %.64q: it must be letters, digits, '_', '.' and '-'", call.ContainerID)
	case call.Verb == chain.Add && len(call.ContainerID) > longestName:
		return cnierr.New(cnierr.Environment, "CNI_CONTAINERID has %d bytes: the limit is %d", len(call.ContainerID), longestName)
	case needs.container && !conflist.IsInterfaceName(call.IfName):
		return cnierr.New(cnierr.Environment, "CNI_IFNAME is %.64q: it must be 1 to 15 bytes without '/', ':' or white space", call.IfName)
	case needs.namespace && call.NetNS == "":
		return cnierr.New(cnierr.Environment, "CNI_NETNS is empty, and %s needs it", call.Verb)
	}
	if err := in.readEntry(stdin); err != nil {
		return err
	}
	if !conflist.Supports(in.version) {
		return cnierr.New(cnierr.Version, "incompatible CNI versions: the conf has %.64q, and Backstop speaks %s",
			in.version, strings.Join(conflist.Versions, ", "))
	}
	if !conflist.AtLeast(in.version, needs.sinceVersion) {
		return cnierr.New(cnierr.Version, "%s needs cniVersion %s or newer, and the conf has %q", call.Verb, needs.sinceVersion, in.version)
	}
	return nil
}

func (in *input) readEntry(stdin io.Reader) error {
	data, err := safefile.ReadAll(stdin, safefile.MaxSize)
	if err != nil {
		return cnierr.New(cnierr.IO, "read the conf from stdin: %w", err)
	}
	if in.entry, err = conflist.ParseObject(data); err == nil {
		err = errors.Join(in.entry.String("name", &in.network), in.entry.String("cniVersion", &in.version))
	}
	if err != nil {
		return cnierr.New(cnierr.Decoding, "the conf on stdin is unusable: %w", err)
	}
	if !conflist.IsName(in.network) {
		return cnierr.New(cnierr.Config, `"name" is %.64q: it must be letters, digits, '_', '.' and '-'`, in.network)
	}
	if in.call.Verb == chain.Add && len(in.network) > longestName {
		return cnierr.New(cnierr.Config, `"name" has %d bytes: the limit is %d`, len(in.network), longestName)
	}
	if values := in.entry.Get("runtimeConfig"); values != nil {
		if in.call.RuntimeConfig, err = conflist.ParseObject(values); err != nil && in.call.Verb != chain.Del {
			return cnierr.New(cnierr.Decoding, `"runtimeConfig" must be an object`)
		}
	}
	return nil
}
