// Package rtcache reads the cache in which libcni, inside the runtime, keeps
// each attachment's conf and result.
package rtcache

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// The folders of the cache: libcni's default, and cri-dockerd's.
const (
	Dir       = "/var/lib/cni/results"
	DockerDir = "/var/lib/cni/cache/results"
)

// Kind marks the format of an entry.
const Kind = "cniCacheV1"

// ErrDamaged marks a file that was read, and is not even JSON.
var ErrDamaged = errors.New("damaged")

// Entry is one attachment, in libcni's format.
type Entry struct {
	Kind           string          `json:"kind"`
	ContainerID    string          `json:"containerId"`
	Config         []byte          `json:"config"`
	IfName         string          `json:"ifName"`
	NetworkName    string          `json:"networkName"`
	NetNS          string          `json:"netns,omitempty"`
	CNIArgs        [][2]string     `json:"cniArgs,omitempty"`
	CapabilityArgs conflist.Object `json:"capabilityArgs,omitempty"`
	Result         json.RawMessage `json:"result,omitempty"`

	// Path is the entry's file, and List its Config, parsed.
	Path string         `json:"-"`
	List *conflist.List `json:"-"`
}

// FileName returns the name of an entry's file.
func FileName(network, containerID, ifName string) string {
	return network + "-" + containerID + "-" + ifName
}

// Paths returns the files in dirs, except containerd's for lo. It reads none.
func Paths(dirs ...string) (paths []string, err error) {
	for _, dir := range dirs {
		names, listErr := safefile.List(dir)
		err = errors.Join(err, listErr)
		for _, name := range names {
			if !strings.HasPrefix(name, "cni-loopback-") {
				paths = append(paths, filepath.Join(dir, name))
			}
		}
	}
	return paths, err
}

// Load reads one entry. It returns nil and no error if no regular file is at path.
func Load(path string) (*Entry, error) {
	data, err := safefile.ReadOwn(path, 4*safefile.MaxSize)
	if safefile.IsAbsent(err) || errors.Is(err, safefile.ErrNotRegular) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	e, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("cache entry %s: %w", path, err)
	}
	e.Path = path
	return e, nil
}

func parse(data []byte) (*Entry, error) {
	e := &Entry{}
	err := json.Unmarshal(data, e)
	if _, isTorn := errors.AsType[*json.SyntaxError](err); isTorn {
		return nil, ErrDamaged
	}
	if err != nil || e.Kind != Kind || !conflist.IsName(e.ContainerID) || !conflist.IsInterfaceName(e.IfName) {
		return nil, errors.New("its format is unknown")
	}
	e.List, err = conflist.Parse(e.Config, conflist.Defaults{Name: e.NetworkName})
	return e, err
}

// Args returns the entry's CNI_ARGS.
func (e *Entry) Args() string {
	pairs := make([]string, len(e.CNIArgs))
	for i, pair := range e.CNIArgs {
		pairs[i] = pair[0] + "=" + pair[1]
	}
	return strings.Join(pairs, ";")
}

// ParsedResult returns the entry's result, or nil if there is no usable one.
func (e *Entry) ParsedResult() *chain.Result {
	result, _ := chain.ParseResult(e.Result, e.List.Version) // Teardown works without one.
	return result
}
