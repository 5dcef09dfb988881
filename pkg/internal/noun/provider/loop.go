package provider

import (
	"path/filepath"
	"slices"

	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
)

// IsOwnConf reports whether list is a network of Backstop's: one that starts
// with it, or the very network that c came from.
func IsOwnConf(c *settings.Settings, list *conflist.List) bool {
	return c.IsOwnType(list.Plugins[0].Type) ||
		list.Name == c.Network && slices.ContainsFunc(list.Types(), c.IsOwnType)
}

// CallsBackstop reports whether running list would run Backstop, as far as the
// conf shows. Thin Multus embeds the conf it adopted. Thick Multus names it, by
// network or by a path inside its own container.
func CallsBackstop(c *settings.Settings, list *conflist.List) bool {
	if slices.ContainsFunc(list.Strings("type"), c.IsOwnType) {
		return true
	}
	return slices.ContainsFunc(list.Strings("clusterNetwork"), func(ref string) bool {
		if ref == c.Network || filepath.Base(ref) == settings.FileName {
			return true
		}
		adopted, err := conflist.Load(filepath.Join(c.ConfDir, filepath.Base(ref)))
		return err == nil && IsOwnConf(c, adopted)
	})
}

// LoopError is ADD's answer when the provider that who describes calls Backstop.
func LoopError(who string) error {
	return cnierr.New(cnierr.Config, "%s calls back into Backstop, which would loop: "+
		"use the private layout (backstopctl install --runtime-conf-dir), so that the provider cannot adopt Backstop's file", who)
}
