package firewall

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// NFTRule is a rule of nftables, as far as finding and deleting it requires.
// The nftables library would also decode its expressions, and fail on one that
// it does not know.
type NFTRule struct {
	Chain   string
	Handle  uint64
	Comment string
}

// Table returns the library's name for a table.
func Table(family Family, name string) *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamily(family), Name: name}
}

// NFTRules lists a chain, or the whole table if chain is empty. A table that
// does not exist has no rules.
func NFTRules(family Family, table, chain string) ([]NFTRule, error) {
	messages, err := dumpRules(family, table, chain)
	if err != nil {
		return nil, fmt.Errorf("list nftables table %s: %w", table, err)
	}
	rules := make([]NFTRule, 0, len(messages))
	for _, message := range messages {
		attributes, err := nl.ParseRouteAttr(message[nl.SizeofNfgenmsg:])
		if err != nil {
			return nil, fmt.Errorf("list nftables table %s: %w", table, err)
		}
		var rule NFTRule
		for _, a := range attributes {
			switch a.Attr.Type {
			case unix.NFTA_RULE_CHAIN:
				rule.Chain = unix.ByteSliceToString(a.Value)
			case unix.NFTA_RULE_HANDLE:
				rule.Handle = binary.BigEndian.Uint64(a.Value)
			case unix.NFTA_RULE_USERDATA:
				rule.Comment, _ = userdata.GetString(a.Value, userdata.TypeComment)
			}
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// HasChain reports whether nftables has the chain.
func HasChain(family Family, table, chain string) (bool, error) {
	request := newRequest(family, unix.NFT_MSG_GETCHAIN, 0)
	request.AddData(nl.NewRtAttr(unix.NFTA_CHAIN_TABLE, nl.ZeroTerminated(table)))
	request.AddData(nl.NewRtAttr(unix.NFTA_CHAIN_NAME, nl.ZeroTerminated(chain)))
	_, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	return err == nil, unlessAbsent(err)
}

// DeleteNFT deletes rules and then chains of a table, in one transaction.
func DeleteNFT(family Family, name string, rules []NFTRule, chains ...string) error {
	if len(rules)+len(chains) == 0 {
		return nil
	}
	var conn nftables.Conn
	table := Table(family, name)
	for _, r := range rules {
		if err := conn.DelRule(&nftables.Rule{Table: table, Chain: &nftables.Chain{Name: r.Chain}, Handle: r.Handle}); err != nil {
			return fmt.Errorf("delete from nftables table %s: %w", name, err)
		}
	}
	for _, chain := range chains {
		conn.DelChain(&nftables.Chain{Table: table, Name: chain})
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("delete from nftables table %s: %w", name, err)
	}
	return nil
}

func dumpRules(family Family, table, chain string) (messages [][]byte, err error) {
	for range tries {
		request := newRequest(family, unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP)
		request.AddData(nl.NewRtAttr(unix.NFTA_RULE_TABLE, nl.ZeroTerminated(table)))
		if chain != "" {
			request.AddData(nl.NewRtAttr(unix.NFTA_RULE_CHAIN, nl.ZeroTerminated(chain)))
		}
		if messages, err = request.Execute(unix.NETLINK_NETFILTER, 0); !errors.Is(err, nl.ErrDumpInterrupted) {
			break
		}
	}
	return messages, unlessAbsent(err)
}

func unlessAbsent(err error) error {
	// The last three are how a kernel without nftables answers.
	for _, absent := range []error{unix.ENOENT, unix.EINVAL, unix.EPROTONOSUPPORT, unix.EOPNOTSUPP} {
		if errors.Is(err, absent) {
			return nil
		}
	}
	return err
}

func newRequest(family Family, message, flags int) *nl.NetlinkRequest {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|message, flags)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: uint8(family), Version: unix.NFNETLINK_V0})
	return request
}
