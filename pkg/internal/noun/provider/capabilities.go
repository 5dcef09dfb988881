package provider

import (
	"slices"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
)

// Capabilities returns, sorted, those that any plugin of list asks the runtime for.
func Capabilities(list *conflist.List) (names []string) {
	for _, plugin := range list.Plugins {
		for name, wanted := range plugin.Capabilities {
			if wanted {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
