package state

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"strconv"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/sys/clock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/procs"
	"github.com/cni-backstop/backstop/pkg/internal/sys/quickjson"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// State is where an attachment is in its life.
type State string

// The states, in order.
const (
	Intent   State = "intent"
	Attached State = "attached"
	Deleting State = "deleting"
	Owed     State = "owed"
	Gone     State = "gone"
)

// Via says which network serves an attachment.
type Via string

// The two networks.
const (
	ViaProvider Via = "provider"
	ViaFallback Via = "fallback"
)

// Errors of a file that exists but cannot be used.
var (
	ErrDamaged = errors.New("damaged")
	ErrNewer   = errors.New("written by a newer Backstop")
)

// A record holds a conf, the runtime's values and a result, each of bounded
// size, and JSON escaping can inflate them.
const maxRecordSize = 16 * safefile.MaxSize

// Record is all that teardown needs to know of an attachment.
//
// On disk it is JSON lines: the intent, then each Change. A line that a crash
// cut short is skipped, which leaves the state before it.
type Record struct {
	Format int `json:"format"`
	Key
	// Serial tells this attachment from others that had the same key.
	Serial  string      `json:"serial"`
	Created clock.Stamp `json:"created"`
	// Unix is the wall-clock time of creation, for display alone.
	Unix int64 `json:"unix"`
	// Network is Backstop's own network; Provider is the one behind it.
	Network  string `json:"network"`
	Provider string `json:"provider"`
	Via      Via    `json:"via"`
	// Bridge is set for an attachment via the fallback.
	Bridge string `json:"bridge,omitempty"`
	// Conf lists the plugins that were run. On the bridge there may be none.
	Conf          json.RawMessage `json:"conf,omitempty"`
	RuntimeConfig conflist.Object `json:"runtimeConfig,omitempty"`
	Args          string          `json:"args,omitempty"`
	NetNS         string          `json:"netns,omitempty"`
	// HadNetNS says that NetNS was a real namespace.
	HadNetNS bool `json:"hadNetns,omitempty"`
	// ForeignLink says that the interface was there before, so no sweep may remove it.
	ForeignLink bool `json:"foreignLink,omitempty"`
	// CNIPath and Path are the ADD's CNI_PATH and PATH, for replays.
	CNIPath string `json:"cniPath,omitempty"`
	Path    string `json:"path,omitempty"`
	// CacheEntry is the runtime's entry of a pod that is older than Backstop.
	CacheEntry string `json:"cacheEntry,omitempty"`
	Change

	// Groups collects the Group of every change.
	Groups []procs.Group `json:"groups,omitempty"`

	// path is where the record lies; it is empty if it could not be written.
	path    string
	inDebts bool
	file    *os.File
	parsed  *chain.Result
}

// Change is one step in a record's life. A field left zero keeps its value.
type Change struct {
	State  State           `json:"state,omitempty"`
	Result json.RawMessage `json:"result,omitempty"`
	// Retained names the set of retained binaries.
	Retained string `json:"retained,omitempty"`
	// Group is a plugin that was started.
	Group *procs.Group `json:"group,omitempty"`
	// Wraps says that the provider calls Backstop, and Looped that no other provider was behind it.
	Wraps  bool `json:"wraps,omitempty"`
	Looped bool `json:"looped,omitempty"`
	// Refused says that the ADD failed, so no pod ever ran.
	Refused bool `json:"refused,omitempty"`
	// ProviderCache is the file of the provider without which its DEL frees nothing.
	ProviderCache json.RawMessage `json:"providerCache,omitempty"`
	// DelBegan is the start of the first DEL.
	DelBegan *clock.Stamp `json:"delBegan,omitempty"`
	Debt     *Debt        `json:"debt,omitempty"`
}

// NewRecord returns the unwritten intent of a call.
func (s *Store) NewRecord(network string, call chain.Call) *Record {
	key, now := KeyOf(call), s.Clock.Now()
	return &Record{
		Format: Format, Key: key, Created: now, Unix: time.Now().Unix(),
		Serial:  hashText(key.FileName() + now.Boot + strconv.FormatInt(int64(now.Uptime), 10)),
		Network: network, Args: call.Args, NetNS: call.NetNS,
		CNIPath: call.Path, Path: chain.Getenv(call.Env, "PATH"),
		Change: Change{State: Intent},
	}
}

// SetPaths keeps the CNI_PATH and PATH of a call, for replays.
func (r *Record) SetPaths(call chain.Call) {
	r.CNIPath, r.Path = call.Path, chain.Getenv(call.Env, "PATH")
}

// KeyOf returns the attachment that a call is about.
func KeyOf(call chain.Call) Key {
	return Key{ContainerID: call.ContainerID, IfName: call.IfName, Inner: call.Inner}
}

// Pod returns "namespace/name", or "" for a container that is no pod.
func (r *Record) Pod() string { return chain.Pod(r.Args) }

// PodUID returns the pod's UID, if the runtime gave one.
func (r *Record) PodUID() string { return chain.Arg(r.Args, "K8S_POD_UID") }

// Holder is the name under which the record holds its retained binaries.
func (r *Record) Holder() string { return r.Serial + "." + r.FileName() }

// List returns the recorded chain. With an error it has a name and no plugin.
func (r *Record) List() (list *conflist.List, err error) {
	if r.Conf != nil {
		list, err = conflist.Parse(r.Conf, conflist.Defaults{})
	}
	if list == nil || err != nil {
		list = &conflist.List{Name: r.Provider}
	}
	return list, err
}

// ParsedResult returns the recorded result, or nil if there is no usable one.
func (r *Record) ParsedResult() *chain.Result {
	if r.parsed == nil && r.Result != nil {
		r.parsed, _ = chain.ParseResult(r.Result, "") // Teardown works without one.
	}
	return r.parsed
}

func (r *Record) apply(c Change) {
	r.State, r.Retained = cmp.Or(c.State, r.State), cmp.Or(c.Retained, r.Retained)
	r.DelBegan, r.Debt = cmp.Or(c.DelBegan, r.DelBegan), cmp.Or(c.Debt, r.Debt)
	if c.State == Attached { // The ADD ended well, so what it left running is meant to.
		r.Groups, r.Looped = nil, false
	}
	if c.Result != nil {
		r.Result, r.parsed = c.Result, nil
	}
	if c.Group != nil {
		r.Groups = append(r.Groups, *c.Group)
	}
	if c.ProviderCache != nil {
		r.ProviderCache = c.ProviderCache
	}
	r.Wraps, r.Looped, r.Refused = r.Wraps || c.Wraps, r.Looped || c.Looped, r.Refused || c.Refused
}

func parseRecord(data []byte) (*Record, error) {
	first, rest, _ := bytes.Cut(data, []byte{'\n'})
	r := &Record{}
	if err := decode(first, r, &r.Format); err != nil {
		return nil, err
	}
	for line := range bytes.SplitSeq(rest, []byte{'\n'}) {
		var c Change
		if len(line) > 0 && quickjson.Unmarshal(line, &c) == nil {
			r.apply(c)
		}
	}
	// These become parts of paths.
	if !conflist.IsName(r.ContainerID) || !conflist.IsInterfaceName(r.IfName) || !conflist.IsName(r.Serial) ||
		!conflist.IsName(r.Provider) || r.Retained != "" && !conflist.IsName(r.Retained) {
		return nil, ErrDamaged
	}
	return r, nil
}

// decode reads a state file into v, of which format is a field. A newer format
// may have changed any other field's type, so its number is looked at first.
func decode(data []byte, v any, format *int) error {
	err := quickjson.Unmarshal(data, v)
	switch {
	case *format > Format:
		return ErrNewer
	case err != nil || *format < 1:
		return ErrDamaged
	}
	return nil
}

func encode(v any) []byte {
	data, err := quickjson.Marshal(v)
	if err != nil { // All raw JSON in a state file was parsed before.
		panic(err)
	}
	return data
}
