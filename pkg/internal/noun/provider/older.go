package provider

import (
	"slices"

	"github.com/cni-backstop/backstop/pkg/internal/cni/rtcache"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
)

// Direct returns the entries of the pods that a provider attached without
// Backstop: those older than it, or started while it was bypassed.
func Direct(c *settings.Settings, cache rtcache.Cache) []*rtcache.Entry {
	return slices.DeleteFunc(slices.Clone(cache.Entries), func(e *rtcache.Entry) bool {
		return IsLoopbackOnly(e.List) || CallsBackstop(c, e.List)
	})
}
