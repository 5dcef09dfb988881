// Package rtcache reads the cache in which libcni, inside the runtime, keeps
// each attachment's conf and result. It is the only trace of pods that are
// older than Backstop.
package rtcache

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/sys/podns"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Dir is where every known runtime keeps the cache.
const Dir = "/var/lib/cni/results"

// Kind marks the format of an entry.
const Kind = "cniCacheV1"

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

// Cache is what was found in a cache folder.
type Cache struct {
	Entries []*Entry
	// Corrupt has the paths of the files that are no entries.
	Corrupt []string
}

// FileName returns the name of an entry's file.
func FileName(network, containerID, ifName string) string {
	return network + "-" + containerID + "-" + ifName
}

// Read returns every entry in dir, except containerd's for lo. A folder that
// cannot be read is empty.
func Read(dir string) Cache {
	return read(dir, func(name string) bool { return !strings.HasPrefix(name, "cni-loopback-") })
}

// Find returns the entries of one attachment, under any network.
func Find(dir, containerID, ifName string) Cache {
	suffix := FileName("", containerID, ifName)
	found := read(dir, func(name string) bool { return strings.HasSuffix(name, suffix) })
	cache := Cache{Corrupt: found.Corrupt}
	for _, e := range found.Entries {
		if e.ContainerID == containerID && e.IfName == ifName { // Names may hold the separator.
			cache.Entries = append(cache.Entries, e)
		}
	}
	return cache
}

func read(dir string, match func(name string) bool) Cache {
	var cache Cache
	names, _ := safefile.List(dir)
	for _, name := range names {
		if !match(name) {
			continue
		}
		path := filepath.Join(dir, name)
		switch e, err := Load(path); {
		case err == nil:
			cache.Entries = append(cache.Entries, e)
		case !safefile.IsAbsent(err) && !errors.Is(err, safefile.ErrNotRegular):
			cache.Corrupt = append(cache.Corrupt, path)
		}
	}
	return cache
}

// Load reads one entry.
func Load(path string) (*Entry, error) {
	data, err := safefile.ReadLimit(path, 4*safefile.MaxSize)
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
	if err := json.Unmarshal(data, e); err != nil {
		return nil, err
	}
	if e.Kind != Kind {
		return nil, fmt.Errorf("unknown kind %.64q", e.Kind)
	}
	var err error
	e.List, err = conflist.Parse(e.Config, conflist.Defaults{Name: e.NetworkName})
	return e, err
}

// MayBeLive is false for an entry that has outlived its pod. Those of old
// runtimes name no namespace to tell by.
func (e *Entry) MayBeLive() bool { return e.NetNS == "" || podns.Exists(e.NetNS) }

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
