package bridge

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func prefixes(cidrs string) (all []netip.Prefix) {
	for cidr := range strings.FieldsSeq(cidrs) {
		all = append(all, netip.MustParsePrefix(cidr))
	}
	return all
}

func TestChooseSubnets(t *testing.T) {
	for _, c := range []struct{ configured, remembered, routes, want string }{
		{"", "", "0.0.0.0/0 128.0.0.0/1", "[198.19.7.0/24]"},
		{"", "", "198.19.7.128/25", "[198.18.8.0/24]"},
		{"", "198.18.1.0/24", "", "[198.18.1.0/24]"},
		{"", "198.18.1.0/24", "198.18.1.0/24", "[198.19.7.0/24]"},
		{"", "", "198.18.0.0/15", "fallback.subnets"},
		{"10.1.0.0/24", "198.18.1.0/24", "10.0.0.0/8", "[10.1.0.0/24]"},
		{"10.1.0.0/24", "", "10.1.0.0/25", "overlaps 10.1.0.0/25"},
	} {
		around := surroundings{address: netip.MustParseAddr("192.0.3.7")}
		for _, to := range prefixes(c.routes) {
			around.routes = append(around.routes, route{to: to})
		}
		if got := fmt.Sprint(chooseSubnets(prefixes(c.configured), prefixes(c.remembered), around)); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestNeighboursDiffer(t *testing.T) {
	for first, within := range map[string]string{"192.0.2.0": "198.18.0.0/15", "2001:db8::": "fd00::/8"} {
		seen := map[netip.Prefix]bool{}
		for node := netip.MustParseAddr(first); len(seen) < candidates; node = node.Next() {
			subnet := candidate(node, 0)
			if seen[subnet] || !prefixes(within)[0].Contains(subnet.Addr()) {
				t.Fatalf("%s gets %s", node, subnet)
			}
			seen[subnet] = true
		}
	}
}
