package lab

import (
	"debug/elf"
	"path/filepath"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/need"
)

func requireMachine(t testing.TB) {
	t.Helper()
	need.Root(t)
	for _, program := range []string{"runc", "ip", "iptables", "nsenter", "unshare"} {
		lookPath(t, program)
	}
	busybox, err := elf.Open(lookPath(t, "busybox"))
	check(t, err)
	defer func() { _ = busybox.Close() }()
	if busybox.Section(".interp") != nil {
		need.Skip(t, "the node's images need a static busybox (Debian: busybox-static)")
	}
}

func lookPath(t testing.TB, program string) string {
	t.Helper()
	path, err := filepath.Abs(need.Program(t, program))
	check(t, err)
	return path
}
