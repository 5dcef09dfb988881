package bridge

import (
	"encoding/json"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
)

// extrasVersion is the oldest whose DEL has a prevResult, so that old releases
// of the reference plugins serve too.
const extrasVersion = "0.4.0"

// Extras returns the reference plugins that give a pod on the bridge its host
// ports and bandwidth limits, or nil if it asks for neither.
func Extras(network string, runtimeConfig conflist.Object) *conflist.List {
	list := &conflist.List{Name: NetworkName(network), Version: extrasVersion}
	if wantsPorts(runtimeConfig["portMappings"]) {
		list.Plugins = append(list.Plugins, extra("portmap", "portMappings"))
	}
	if wantsLimits(runtimeConfig["bandwidth"]) {
		list.Plugins = append(list.Plugins, extra("bandwidth", "bandwidth"))
	}
	if len(list.Plugins) == 0 {
		return nil
	}
	return list
}

// A value that does not parse counts as wanted, so that its plugin reports it.
func wantsPorts(value json.RawMessage) bool {
	var mappings []json.RawMessage
	return value != nil && (json.Unmarshal(value, &mappings) != nil || len(mappings) > 0)
}

func wantsLimits(value json.RawMessage) bool {
	var limits struct{ IngressRate, EgressRate float64 }
	return value != nil && (json.Unmarshal(value, &limits) != nil || limits.IngressRate != 0 || limits.EgressRate != 0)
}

func extra(pluginType, capability string) conflist.Plugin {
	return conflist.Plugin{
		Type:         pluginType,
		Capabilities: map[string]bool{capability: true},
		Keys: conflist.Object{
			"type":         conflist.Quote(pluginType),
			"capabilities": conflist.Object{capability: json.RawMessage("true")}.JSON(),
		},
	}
}
