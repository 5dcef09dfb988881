// Package netconf writes and checks the conflists that put Backstop in a
// runtime's path. It works on bytes and changes no file.
package netconf

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// MaxSize is the size in bytes of the largest conf that Backstop reads.
const MaxSize = safefile.MaxSize

// base declares the known capabilities, because a runtime passes on only what is
// declared and the provider is not known yet. The exception is ipRanges, with
// which cri-dockerd serves no pod until it is given a pod CIDR. Runtimes that
// predate "cniVersions" cannot read a result newer than they know, hence the 0.3.1.
const base = `{
  "cniVersion": "0.3.1",
  "cniVersions": ["0.3.1", "0.4.0", "1.0.0", "1.1.0"],
  "name": "backstop",
  "plugins": [{
    "type": "backstop",
    "capabilities": {
      "aliases": true,
      "bandwidth": true,
      "cgroupPath": true,
      "deviceID": true,
      "dns": true,
      "infinibandGUID": true,
      "io.kubernetes.cri.pod-annotations": true,
      "ips": true,
      "mac": true,
      "portMappings": true
    }
  }]
}`

// Setting gives a value to one key of Backstop's entry.
type Setting struct {
	// Key is a path such as "fallback.when". Only its first dot divides it.
	Key string
	// Value is nil to remove the key, so that its default applies.
	Value json.RawMessage
}

// New returns Backstop's conflist with the settings applied.
func New(changes ...Setting) ([]byte, error) {
	doc, err := edit([]byte(base), changes)
	if err != nil {
		return nil, err
	}
	c, err := parseSettings(doc)
	if err != nil {
		return doc, err
	}
	return doc, checkReserved(c)
}

// Update applies settings to Backstop's entry in conf, and keeps every other
// key and entry. If nothing differs it returns conf as it was written, less any
// byte-order mark, which runtimes reject.
func Update(conf []byte, changes ...Setting) ([]byte, error) {
	conf = safefile.TrimBOM(conf)
	before, err := edit(conf, nil)
	if err != nil {
		return nil, err
	}
	after, err := edit(conf, changes)
	if err != nil {
		return nil, err
	}
	if bytes.Equal(before, after) {
		after = conf
	}
	_, err = parseSettings(after)
	return after, err
}

func parseSettings(conf []byte) (*settings.Settings, error) {
	list, err := conflist.Parse(conf, conflist.Defaults{})
	if err != nil {
		return nil, err
	}
	c, err := settings.FromList(list)
	if c == nil {
		return nil, err
	}
	return c, errors.Join(err, checkMisplaced(conf))
}

// checkMisplaced finds Backstop's keys beside "plugins", where no runtime passes them on.
func checkMisplaced(conf []byte) error {
	top := parseObject(safefile.TrimBOM(conf))
	if top.get("plugins") == nil {
		return nil
	}
	for _, m := range top {
		if settings.Misplaced(m.key) {
			return fmt.Errorf(`%.64q stands beside "plugins", where it has no effect: move it into Backstop's entry`, m.key)
		}
	}
	return nil
}

// edit returns conf, indented, with the settings applied.
func edit(conf []byte, changes []Setting) ([]byte, error) {
	list, err := conflist.Parse(conf, conflist.Defaults{})
	if err != nil {
		return nil, err
	}
	at := slices.Index(list.Types(), settings.PluginType)
	if at < 0 {
		return nil, errors.New(`no plugin has "type": "backstop"`)
	}
	top := parseObject(conf)
	if top.get("plugins") == nil {
		return indent(top.apply(changes).json())
	}
	var plugins []json.RawMessage
	if json.Unmarshal(top.get("plugins"), &plugins) != nil || len(plugins) != len(list.Plugins) {
		return nil, errors.New(`"plugins" is given more than once`)
	}
	plugins[at] = parseObject(plugins[at]).apply(changes).json()
	return indent(top.set([]string{"plugins"}, joinJSON("[", plugins, "]")).json())
}

func (o object) apply(changes []Setting) object {
	for _, s := range changes {
		o = o.set(strings.SplitN(s.Key, ".", 2), s.Value)
	}
	return o
}

func indent(data []byte) ([]byte, error) {
	var out bytes.Buffer
	if err := json.Indent(&out, data, "", "  "); err != nil {
		return nil, fmt.Errorf("a setting's value is not JSON: %w", err)
	}
	return append(out.Bytes(), '\n'), nil
}
