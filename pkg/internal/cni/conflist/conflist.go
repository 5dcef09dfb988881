// Package conflist reads CNI conf files as libcni does, but keeps every value
// as it was written: libcni passes numbers through float64, and brings an HTTP
// client and tracing into any program that imports it.
package conflist

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// MaxPlugins bounds the length of a chain.
const MaxPlugins = 64

// List is a network: a chain of plugins under one name and spec version.
type List struct {
	Name string
	// Version is the one that plugins are called with. It is empty if the conf
	// gives none, which means 0.1.0.
	Version      string
	DisableCheck bool
	DisableGC    bool
	Plugins      []Plugin

	inlineOnly bool
}

// Plugin is one link of a chain.
type Plugin struct {
	Type         string
	Capabilities map[string]bool
	// Keys is the plugin's whole object.
	Keys Object
}

// Defaults fills in what an inline conf leaves out.
type Defaults struct {
	Name, Version string
}

// Parse reads a list with "plugins", or a single plugin object.
func Parse(data []byte, defaults Defaults) (*List, error) {
	top, err := ParseObject(data)
	if err != nil {
		return nil, err
	}
	list, err := fromObject(top, defaults)
	if err != nil {
		return nil, locate(data, err)
	}
	return list, locate(data, list.checkLength())
}

func fromObject(top Object, defaults Defaults) (*List, error) {
	list := &List{Name: defaults.Name, Version: defaults.Version}
	if err := list.readHeader(top); err != nil {
		return nil, err
	}
	if top.isPlugin() {
		plugin, err := pluginFromObject(top)
		list.Plugins = []Plugin{plugin}
		return list, err
	}
	if err := list.readListKeys(top); err != nil {
		return nil, err
	}
	var objects []Object
	if err := top.Decode("plugins", "a list of objects", &objects); err != nil {
		return nil, err
	}
	for i, object := range objects {
		plugin, err := pluginFromObject(object)
		if err != nil {
			return nil, fmt.Errorf("plugin %d: %w", i+1, err)
		}
		list.Plugins = append(list.Plugins, plugin)
	}
	return list, nil
}

func (o Object) isPlugin() bool {
	return o.Get("plugins") == nil && o.Get("type") != nil
}

func (l *List) readHeader(top Object) error {
	if err := errors.Join(top.String("name", &l.Name), top.String("cniVersion", &l.Version)); err != nil {
		return err
	}
	if !IsName(l.Name) {
		return badValue(top, "name", "a network name of letters, digits, '_', '.' and '-'")
	}
	if !Supports(l.Version) && (top.isPlugin() || top.Get("cniVersions") == nil) {
		return badValue(top, "cniVersion", "one of "+strings.Join(Versions, ", "))
	}
	return nil
}

func (l *List) readListKeys(top Object) error {
	var offered []string
	err := errors.Join(
		top.Decode("cniVersions", "a list of strings", &offered),
		readFlag(top, "disableCheck", &l.DisableCheck),
		readFlag(top, "disableGC", &l.DisableGC),
		readFlag(top, "loadOnlyInlinedPlugins", &l.inlineOnly))
	if err != nil {
		return err
	}
	if top.Get("cniVersion") == nil && len(offered) > 0 {
		l.Version = offered[0] // The conf's own offer outranks a default.
	}
	for _, v := range offered {
		if Supports(v) && (!Supports(l.Version) || AtLeast(v, l.Version)) {
			l.Version = v
		}
	}
	if !Supports(l.Version) {
		return badValue(top, "cniVersions", "a list with one of "+strings.Join(Versions, ", "))
	}
	return nil
}

// readFlag also takes "true" and "false" as strings, as libcni does.
func readFlag(top Object, key string, into *bool) error {
	switch strings.ToLower(strings.Trim(string(top.Get(key)), `"`)) {
	case "true":
		*into = true
	case "false", "":
	default:
		return badValue(top, key, "true or false")
	}
	return nil
}

func pluginFromObject(object Object) (Plugin, error) {
	plugin := Plugin{Keys: object}
	err := errors.Join(
		object.String("type", &plugin.Type),
		object.Decode("capabilities", "an object of true and false values", &plugin.Capabilities))
	if err == nil && !IsBinaryName(plugin.Type) {
		err = badValue(object, "type", "the file name of a plugin binary")
	}
	return plugin, err
}

func (l *List) checkLength() error {
	switch n := len(l.Plugins); {
	case n == 0:
		return &keyError{key: "plugins", cause: `no plugins: give a "plugins" list with at least one entry`}
	case n > MaxPlugins:
		return &keyError{key: "plugins", cause: fmt.Sprintf("%d plugins: the limit is %d", n, MaxPlugins)}
	}
	return nil
}

// Types returns the binaries of the chain, in order.
func (l *List) Types() []string {
	types := make([]string, len(l.Plugins))
	for i, p := range l.Plugins {
		types[i] = p.Type
	}
	return types
}

// JSON returns a conflist that Parse reads back to the same List.
func (l *List) JSON() json.RawMessage {
	plugins := []byte{'['}
	for i, p := range l.Plugins {
		if i > 0 {
			plugins = append(plugins, ',')
		}
		plugins = append(plugins, p.Keys.JSON()...)
	}
	top := Object{"name": Quote(l.Name), "cniVersion": Quote(l.Version), "plugins": append(plugins, ']')}
	if l.DisableCheck {
		top["disableCheck"] = json.RawMessage("true")
	}
	if l.DisableGC {
		top["disableGC"] = json.RawMessage("true")
	}
	return top.JSON()
}
