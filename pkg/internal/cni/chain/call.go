// Package chain runs a provider's plugins as a runtime would.
package chain

import (
	"encoding/json"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
)

// The CNI verbs.
const (
	Add     = "ADD"
	Del     = "DEL"
	Check   = "CHECK"
	Status  = "STATUS"
	GC      = "GC"
	Version = "VERSION"
)

// Call is what a runtime tells a plugin, apart from the plugin's conf.
type Call struct {
	Verb, ContainerID, IfName, NetNS string
	// Args is CNI_ARGS and Path is CNI_PATH, verbatim.
	Args, Path string
	// Env is the whole environment. The fields above override it.
	Env []string
	// RuntimeConfig holds the values of capabilities.
	RuntimeConfig conflist.Object
	// Inner says that the call has come back through a plugin that this same program called.
	Inner bool
	// Stderr, if set, receives the plugins' stderr.
	Stderr io.Writer
	// Started, if set, learns of each process group before its plugin gets any input.
	Started func(group int)
}

// FromEnv reads a call from a plugin's environment.
func FromEnv(env []string) Call {
	c := Call{Env: env}
	for _, v := range c.variables() {
		*v.value = Getenv(env, v.name)
	}
	return c
}

type variable struct {
	name  string
	value *string
}

func (c *Call) variables() []variable {
	return []variable{
		{"CNI_COMMAND", &c.Verb}, {"CNI_CONTAINERID", &c.ContainerID}, {"CNI_IFNAME", &c.IfName},
		{"CNI_NETNS", &c.NetNS}, {"CNI_ARGS", &c.Args}, {"CNI_PATH", &c.Path},
	}
}

// Environ returns the environment for a plugin. Like libcni it sets all six
// variables, since some plugins tell an empty one from an absent one.
func (c Call) Environ() []string {
	env := c.Env
	for _, v := range c.variables() {
		env = Setenv(env, v.name, *v.value)
	}
	return env
}

// Getenv returns the value of name in env.
func Getenv(env []string, name string) string {
	for _, entry := range env {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			return value
		}
	}
	return ""
}

// Setenv returns env with name set to value. It does not modify env.
func Setenv(env []string, name, value string) []string {
	if slices.Contains(env, name+"="+value) && Getenv(env, name) == value {
		return env
	}
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	return append(env, name+"="+value)
}

// Dirs returns the folders of CNI_PATH.
func (c Call) Dirs() []string {
	return slices.DeleteFunc(filepath.SplitList(c.Path), func(dir string) bool { return dir == "" })
}

// WithDirs returns the call with dirs added to the end of CNI_PATH.
func (c Call) WithDirs(dirs ...string) Call {
	for _, dir := range dirs {
		if !slices.Contains(c.Dirs(), dir) {
			c.Path = strings.TrimPrefix(c.Path+":"+dir, ":")
		}
	}
	return c
}

// Stdin returns what plugin i of list reads: its own object, the network's name
// and version, the capabilities that it declares, and the keys of extra.
func (c Call) Stdin(list *conflist.List, i int, extra conflist.Object) []byte {
	plugin := list.Plugins[i]
	object := maps.Clone(plugin.Keys)
	object["name"], object["cniVersion"] = conflist.Quote(list.Name), conflist.Quote(list.Version)
	maps.Copy(object, extra)
	if declared := c.declaredBy(plugin); len(declared) > 0 {
		object["runtimeConfig"] = declared.JSON()
	}
	return object.JSON()
}

// Capabilities returns the values that some plugin of list declares.
func (c Call) Capabilities(list *conflist.List) conflist.Object {
	all := conflist.Object{}
	for _, plugin := range list.Plugins {
		maps.Copy(all, c.declaredBy(plugin))
	}
	return all
}

func (c Call) declaredBy(plugin conflist.Plugin) conflist.Object {
	declared := conflist.Object{}
	for name, wanted := range plugin.Capabilities {
		if value, given := c.RuntimeConfig[name]; wanted && given {
			declared[name] = value
		}
	}
	return declared
}

// Prev returns the extra keys that carry a previous result, if there is one.
func Prev(result json.RawMessage) conflist.Object {
	if result == nil {
		return nil
	}
	return conflist.Object{"prevResult": result}
}

// Arg returns one value of CNI_ARGS. Unlike the library's parser it refuses
// nothing: Nomad sends values that hold '='.
func Arg(args, key string) string {
	for pair := range strings.SplitSeq(args, ";") {
		if k, value, _ := strings.Cut(pair, "="); k == key {
			return value
		}
	}
	return ""
}

// Pod returns the "namespace/name" in CNI_ARGS, or "" if they name no pod.
func Pod(args string) string {
	name := Arg(args, "K8S_POD_NAME")
	if name == "" {
		return ""
	}
	return Arg(args, "K8S_POD_NAMESPACE") + "/" + name
}
