// Package firewall reads and edits firewall rules, through iptables or netlink.
package firewall

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Family is a netfilter protocol family.
type Family uint8

// The families in which Backstop and the reference plugins keep rules.
const (
	IPv4   Family = unix.NFPROTO_IPV4
	IPv6   Family = unix.NFPROTO_IPV6
	Inet   Family = unix.NFPROTO_INET
	Bridge Family = unix.NFPROTO_BRIDGE
)

// Peek returns the kernel's raw form of some chains of an iptables table, from
// both back ends of iptables, and starts no process. The name of each chain
// that exists, and each comment, stands in it with a NUL after it. It may hold
// other chains too.
func Peek(family Family, table string, chains ...string) []byte {
	raw := legacyTable(family, table)
	for _, chain := range chains {
		if !HasChain(family, table, chain) {
			continue
		}
		raw = append(append(raw, chain...), 0)
		messages, _ := dumpRules(family, table, chain) // What cannot be seen counts as absent.
		raw = append(raw, bytes.Join(messages, nil)...)
	}
	return raw
}

// legacyTable copies a table of iptables-legacy out of the kernel.
func legacyTable(family Family, table string) []byte {
	// From ip_tables.h and ip6_tables.h, which agree.
	const (
		getInfo, getEntries     = 64, 65
		infoSize, sizeInInfo    = 84, 80
		headerSize, sizeInTable = 40, 32
	)
	domain, level, loaded := unix.AF_INET, unix.SOL_IP, "ip_tables_names"
	if family == IPv6 {
		domain, level, loaded = unix.AF_INET6, unix.SOL_IPV6, "ip6_tables_names"
	}
	// Asking for a table that is not loaded would load it.
	names, _ := safefile.Read("/proc/thread-self/net/" + loaded)
	if !slices.Contains(strings.Fields(string(names)), table) {
		return nil
	}
	socket, err := unix.Socket(domain, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return nil
	}
	defer unix.Close(socket)

	info := make([]byte, infoSize)
	copy(info, table)
	if !getsockopt(socket, level, getInfo, info) {
		return nil
	}
	size := binary.NativeEndian.Uint32(info[sizeInInfo:])
	entries := make([]byte, headerSize+size)
	copy(entries, table)
	binary.NativeEndian.PutUint32(entries[sizeInTable:], size)
	if !getsockopt(socket, level, getEntries, entries) {
		return nil
	}
	return entries
}

// getsockopt is the form, absent from x/sys, in which the buffer is also input.
func getsockopt(socket, level, option int, buffer []byte) bool {
	size := uint32(len(buffer))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(socket), uintptr(level), uintptr(option),
		uintptr(unsafe.Pointer(&buffer[0])), uintptr(unsafe.Pointer(&size)), 0)
	return errno == 0
}
