// Package input_test gives the plugin the files that people really write, input
// at and past its limits, and names that try to be more than text.
package input_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

func TestMain(m *testing.M) {
	fixture.Build()
	os.Exit(m.Run())
}

const plain = `{
  "cniVersion": "1.0.0",
  "name": "pods",
  "plugins": [
    { "type": "provider", "owner": "José 日本" }
  ]
}
`

var providerPath = filepath.Join(sandbox.ConfDir, fixture.ProviderFile)

func TestTheSameConfWrittenOtherWays(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.InstallFake("provider")
		network := n.Network(fixture.Backstop())
		seen := func() string {
			fixture.Stop(t, network, fixture.Start(t, n, network, "web"))
			return fixture.Calls(n, "ADD")[0].Stdin
		}
		n.WriteConf(fixture.ProviderFile, plain)
		want := seen()
		for name, content := range map[string]string{
			"byte-order mark": "\ufeff" + plain,
			"CRLF":            strings.ReplaceAll(plain, "\n", "\r\n"),
			"tabs":            strings.ReplaceAll(plain, "  ", "\t"),
			"key order":       `{"plugins":[{"owner":"José 日本","type":"provider"}],"name":"pods","cniVersion":"1.0.0"}`,
		} {
			if n.WriteConf(fixture.ProviderFile, content); seen() != want {
				t.Errorf("%s: the provider sees another conf", name)
			}
		}

		n.WriteFile("/run/réel.json", plain)
		n.RemoveConf(fixture.ProviderFile)
		n.Must(os.Symlink("/run/réel.json", providerPath))
		for _, name := range []string{"01-a.conflist~", "01-a.conflist.bak", ".01-a.conflist.swp", "#01-a.conflist#", "01.d/a.conflist", "02.conf/a.conf"} {
			n.WriteFile(filepath.Join(sandbox.ConfDir, name), "not a conf")
		}
		n.WriteConf("03-kubeconfig.conf", "apiVersion: v1\nkind: Config\nclusters: []\ncontexts: []\n")
		n.Must(os.Symlink("gone", filepath.Join(sandbox.ConfDir, ".#04-lock.conflist")))
		n.Must(os.Symlink("05-loop.conf", filepath.Join(sandbox.ConfDir, "05-loop.conf")))
		n.Must(os.Symlink("/dev/zero", filepath.Join(sandbox.ConfDir, "06-device.conf")))
		n.Must(unix.Mkfifo(filepath.Join(sandbox.ConfDir, "07-fifo.conflist"), 0o600))
		n.Must(unix.Mkfifo(filepath.Join(sandbox.ConfDir, "pods"), 0o600))
		if seen() != want {
			t.Error("as a symlink among other files, the provider sees another conf")
		}
	})
}

func TestAnUnclearConfIsExplained(t *testing.T) {
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(plain)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, c := range map[string]struct{ file, content, place, cause string }{
		"comment":     {"10.conflist", strings.Replace(plain, `  "name"`, `// x`+"\n"+`"name"`, 1), "line 3", "comments"},
		"comma":       {"10.conflist", strings.Replace(plain, `" }`, `" },`, 1), "line 6", "trailing comma"},
		"UTF-16":      {"10.conflist", string(wide), "line 1", "UTF-16"},
		"YAML":        {"10.conflist", "name: pods\nplugins:\n  - type: provider\n", "line 1", "YAML"},
		"list":        {"10.conf", plain, "line 4", ".conflist"},
		"placeholder": {"10.conflist", strings.Replace(plain, `"José 日本"`, "__OWNER__", 1), "line 5", "__OWNER__"},
		"no plugins":  {"10.conflist", `{"name":"pods","plugins":[]}`, "line 1", "no plugins"},
	} {
		t.Run(name, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				n.InstallFake("provider")
				n.WriteConf(c.file, c.content)
				fixture.WantError(t, n.Network(fixture.Backstop()).Add(n.NewPod("web")), 7, c.file, c.place, c.cause)
			})
		})
	}
}

func TestAQuotedPlaceholderIsNamedOnlyIfTheProviderFails(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.InstallReference("ptp", "host-local")
		network := n.Network(fixture.Backstop())
		n.WriteConf(fixture.ProviderFile, strings.Replace(fixture.List("pods", "1.0.0", fixture.PTP), `"ipam"`, `"log":"__LOG__","ipam"`, 1))
		fixture.Start(t, n, network, "works")
		n.WriteConf(fixture.ProviderFile, strings.Replace(fixture.List("pods", "1.0.0", fixture.PTP), "10.22.0.0/24", "__POD_CIDR__", 1))
		fixture.WantError(t, network.Add(n.NewPod("fails")), 999, fixture.ProviderFile, "unfilled placeholder __POD_CIDR__")
	})
}
