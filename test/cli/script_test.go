// Package cli tests backstopctl as an operator uses it. Each script in testdata
// runs on a throw-away node of its own.
package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/cni-backstop/backstop/test/internal/binaries"
	"github.com/cni-backstop/backstop/test/internal/need"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// The programs under test, and the folder of the reference plugins.
var ctl, plugin, reference string

func TestMain(m *testing.M) {
	actAsPlugin()
	ctl, plugin, reference = built(binaries.Ctl), built(binaries.Backstop), built(binaries.Reference)
	built(binaries.Fake)
	os.Exit(m.Run())
}

func built(build func() (string, error)) string {
	path, err := build()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	return path
}

// onNode is sandbox.Run on a node that has none of the machine's runtime settings.
func onNode(t *testing.T, body func(t *testing.T, n *sandbox.Node)) {
	t.Helper()
	sandbox.Run(t, func(t *testing.T, n *sandbox.Node) {
		// This is a link to the machine's folder. Only the link goes.
		if err := os.Remove("/etc/systemd"); !os.IsNotExist(err) {
			n.Must(err)
		}
		body(t, n)
	})
}

func TestScripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txtar")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txtar"), func(t *testing.T) {
			onNode(t, func(t *testing.T, n *sandbox.Node) {
				skipUnlessMet(t, n.ReadFile(file))
				testscript.Run(t, testscript.Params{Files: []string{file}, Cmds: newScript(n).commands(), Setup: setup})
			})
		})
	}
}

// skipUnlessMet reads a script's "# needs: PROGRAM|PATH..." line. A path must be readable.
func skipUnlessMet(t *testing.T, script string) {
	t.Helper()
	_, rest, _ := strings.Cut(script, "# needs:")
	line, _, _ := strings.Cut(rest, "\n")
	for needed := range strings.FieldsSeq(line) {
		if !filepath.IsAbs(needed) {
			need.Program(t, needed)
		} else if _, err := os.ReadFile(needed); err != nil {
			need.Skip(t, "%v", err)
		}
	}
}

func setup(env *testscript.Env) error {
	env.Setenv("PATH", filepath.Dir(ctl)+":"+env.Getenv("PATH"))
	env.Setenv("CTL", ctl)
	env.Setenv("PLUGIN", plugin)
	env.Setenv("REFERENCE", reference)
	env.Setenv("NETD", sandbox.ConfDir)
	env.Setenv("BIN", sandbox.BinDir)
	env.Setenv("CONF", filepath.Join(sandbox.ConfDir, "00-backstop.conflist"))
	env.Setenv("STATE", sandbox.StateDir)
	env.Setenv("CACHE", sandbox.CacheDir)
	return nil
}
