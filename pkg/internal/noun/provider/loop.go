package provider

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/sys/procs"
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
	return cnierr.New(cnierr.Config, "%s calls back into Backstop, and no other provider is behind it, which would loop: "+
		"install one, or use the private layout (backstopctl install --runtime-conf-dir), so that the provider cannot adopt Backstop's file", who)
}

// through completes a provider that has adopted Backstop's conf, as Multus
// does. Its calls come back to Backstop, which gives them to the next provider.
func (p *Provider) through(c *settings.Settings, dirs []string) *Provider {
	inner := &Provider{}
	if c.Delegate == nil {
		inner = Discover(c.Behind(p.List.Name), dirs)
	}
	// Such a program's names share their first word, as multus-shim and multus-daemon do.
	caller, _, _ := strings.Cut(procs.ParentName(), "-")
	program, _, _ := strings.Cut(p.List.Plugins[0].Type, "-")
	switch {
	case inner.State == Loop || inner.State == "":
		return p.is(Loop, LoopError(p.String()))
	case inner.State != Complete, caller == program: // The runtime has called it first, so it has run already.
		return inner
	}
	p.Inner = inner
	return p
}
