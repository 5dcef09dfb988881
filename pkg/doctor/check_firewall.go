package doctor

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
)

var firewallBlocks = check{
	code: "firewall-blocks-fallback", severity: Warning,
	summary: "A firewall cuts off pods on the fallback bridge",
	find: func(f *facts) []Finding {
		inUse := len(f.onBridge()) > 0
		if !inUse && (f.Config.Fallback.When == settings.WhenNever || !f.Installed && len(f.loaded) > 0) {
			return nil
		}
		bridge := f.Config.Fallback.Bridge
		drops, err := nftablesDrops(bridge)
		f.couldNotRead(err)
		findings := found(append(drops, f.legacyDrops(bridge)...)...)
		if inUse && len(findings) > 0 {
			findings[0].Severity = Error
		}
		return withRemedy(findings, fmt.Sprintf("A drop in any table wins over Backstop's rules. Accept traffic from and to %[1]s there too, as with: "+
			"nft insert rule FAMILY TABLE CHAIN iifname %[1]s accept; the same with oifname. With firewalld: firewall-cmd --zone=trusted --add-interface=%[1]s", bridge))
	},
}

// nftablesDrops names the forward chains that end in a drop, in tables that never mention the bridge.
func nftablesDrops(bridge string) (drops []string, err error) {
	conn := &nftables.Conn{}
	chains, err := conn.ListChains()
	if errors.Is(err, syscall.EPROTONOSUPPORT) || errors.Is(err, syscall.EINVAL) {
		return nil, nil // The kernel has no nftables.
	}
	if err != nil {
		return nil, fmt.Errorf("list nftables chains: %w", err)
	}
	for _, c := range filter(chains, isForeignForwardChain) {
		rules, err := conn.GetRules(c.Table, c)
		if err != nil {
			return drops, fmt.Errorf("list the rules of nftables chain %s: %w", c.Name, err)
		}
		if endsInDrop(c, rules) && !tableMentions(conn, chains, c.Table, bridge) {
			drops = append(drops, fmt.Sprintf("nftables chain %s %s %s drops forwarded traffic, and its table has no rule for %s",
				familyNames[c.Table.Family], c.Table.Name, c.Name, bridge))
		}
	}
	return drops, nil
}

var familyNames = map[nftables.TableFamily]string{
	nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6", nftables.TableFamilyINet: "inet",
}

// isForeignForwardChain leaves out the chain into which Backstop puts its own rules through iptables.
func isForeignForwardChain(c *nftables.Chain) bool {
	if c.Hooknum == nil || *c.Hooknum != *nftables.ChainHookForward || familyNames[c.Table.Family] == "" {
		return false
	}
	isIptables := c.Table.Name == "filter" && c.Name == "FORWARD" && c.Table.Family != nftables.TableFamilyINet
	return !isIptables || !iptablesUses("nf_tables")
}

func iptablesUses(backEnd string) bool {
	version, _ := exec.Command("iptables", "--version").Output() // Absent, it uses none.
	return bytes.Contains(version, []byte(backEnd))
}

// endsInDrop finds the fate of a packet that matches no condition.
func endsInDrop(c *nftables.Chain, rules []*nftables.Rule) bool {
	for _, rule := range rules {
		exprs := filter(rule.Exprs, func(e expr.Any) bool {
			_, isCounter := e.(*expr.Counter)
			_, isLog := e.(*expr.Log)
			return !isCounter && !isLog
		})
		if len(exprs) != 1 {
			continue
		}
		switch e := exprs[0].(type) {
		case *expr.Reject:
			return true
		case *expr.Verdict:
			if e.Kind == expr.VerdictDrop || e.Kind == expr.VerdictAccept {
				return e.Kind == expr.VerdictDrop
			}
		}
	}
	return c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop
}

func tableMentions(conn *nftables.Conn, chains []*nftables.Chain, table *nftables.Table, bridge string) bool {
	namesBridge := func(e expr.Any) bool {
		compare, ok := e.(*expr.Cmp)
		return ok && string(bytes.TrimRight(compare.Data, "\x00")) == bridge
	}
	return slices.ContainsFunc(chains, func(c *nftables.Chain) bool {
		if c.Table.Name != table.Name || c.Table.Family != table.Family {
			return false
		}
		rules, _ := conn.GetRules(table, c) // A chain that cannot be read shows no mention.
		return slices.ContainsFunc(rules, func(r *nftables.Rule) bool { return slices.ContainsFunc(r.Exprs, namesBridge) })
	})
}

// legacyDrops finds a drop policy in legacy iptables while Backstop's rules go to nftables.
func (f *facts) legacyDrops(bridge string) []string {
	// Listing a legacy table that is not loaded would load it.
	tables, _ := os.ReadFile("/proc/net/ip_tables_names")
	if !bytes.Contains(tables, []byte("filter")) || iptablesUses("legacy") {
		return nil
	}
	rules, _ := exec.CommandContext(f.ctx, "iptables-legacy", "--wait", "5", "--list-rules", "FORWARD").Output()
	if !bytes.Contains(rules, []byte("-P FORWARD DROP")) || bytes.Contains(rules, []byte(bridge)) {
		return nil
	}
	return []string{"the FORWARD policy of iptables-legacy is DROP, and Backstop's rules go to nftables"}
}
