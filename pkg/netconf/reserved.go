package netconf

import (
	"fmt"
	"net/netip"

	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
)

var reserved = []struct{ kind, prefix string }{
	{"loopback", "127.0.0.0/8"},
	{"link-local", "169.254.0.0/16"},
	{"multicast", "224.0.0.0/4"},
	{"broadcast", "255.255.255.255/32"},
	{"loopback", "::1/128"},
	{"link-local", "fe80::/10"},
	{"multicast", "ff00::/8"},
}

// checkReserved is stricter than the plugin, for which a wrong key fails every
// ADD: a node that has such a subnet must go on working after an upgrade.
func checkReserved(c *settings.Settings) error {
	for _, subnet := range c.Fallback.Subnets {
		for _, r := range reserved {
			if subnet.Overlaps(netip.MustParsePrefix(r.prefix)) {
				return fmt.Errorf(`"fallback.subnets" has %s, which covers %s addresses (%s): give a range that pods can use`, subnet, r.kind, r.prefix)
			}
		}
	}
	return nil
}
