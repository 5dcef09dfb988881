package input_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

const limit = 4 << 20

// capped runs a call with little memory and processor time. The kernel ends one
// that passes either, and then there is no CNI error.
func capped(verb string, pod *sandbox.Pod, stdin io.Reader) fixture.Answer {
	call := fixture.Command(verb, pod, "")
	cmd := exec.Command("/bin/sh", "-c", `ulimit -d 262144 && ulimit -t 10 && exec "$0"`, call.Path)
	cmd.Env, cmd.Stdin = call.Env, stdin
	return fixture.Collect(cmd)
}

func TestPastALimitComesAClearRefusal(t *testing.T) {
	nested := func(depth int) string { return `"a":` + strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.InstallFake("provider")
		add := func(members ...string) error {
			return capped("ADD", n.NewPod("web"), strings.NewReader(fixture.Stdin(members...))).Err
		}
		endless, err := os.Open("/dev/zero")
		n.Must(err)
		fixture.WantError(t, capped("ADD", n.NewPod("web"), endless).Err, 5, "stdin", fmt.Sprint(limit))
		fixture.WantError(t, add(nested(1e6)), 6, "nested")
		fixture.WantError(t, add(`"name":"`+strings.Repeat("n", 241)+`"`), 7, `"name"`, "limit is 240")
		long := n.NewPod("web")
		long.ID = strings.Repeat("c", 5000)
		fixture.WantError(t, capped("ADD", long, strings.NewReader(fixture.Stdin())).Err, 4, "CNI_CONTAINERID", "limit is 240")
		n.Must(capped("DEL", long, strings.NewReader(fixture.Stdin())).Err)

		n.WriteConf(fixture.ProviderFile, plain)
		n.Must(os.Truncate(providerPath, 1<<40))
		fixture.WantError(t, add(), 7, fixture.ProviderFile, fmt.Sprint(limit))

		n.WriteConf(fixture.ProviderFile, fixture.List("pods", "1.0.0", slices.Repeat([]string{fixture.Plugin("provider")}, 65)...))
		fixture.WantError(t, add(), 7, fixture.ProviderFile, "limit is 64")

		n.WriteConf(fixture.ProviderFile, plain)
		flood := filepath.Join(sandbox.BinDir, "provider")
		n.WriteFile(flood, "#!/bin/sh\n[ $CNI_COMMAND = DEL ] || exec yes")
		n.Must(os.Chmod(flood, 0o755))
		fixture.WantError(t, add(), 999, "provider", fmt.Sprint(limit))
		if left := n.Snapshot().Only("record", "debt", "process"); len(left) > 0 {
			t.Errorf("left:\n%s", left)
		}
	})
}

// Each of these is thousands of times the usual size, so work that grew faster
// than its input would pass the caps.
func TestJustBelowTheLimitsEverythingWorks(t *testing.T) {
	members := func(count int, format string) string {
		all := make([]string, count)
		for i := range all {
			all[i] = fmt.Sprintf(format, i)
		}
		return strings.Join(all, ",")
	}
	one := func(members string) string { return fixture.List("pods", "1.0.0", fixture.Plugin("provider", members)) }
	for name, c := range map[string]struct{ conf, own string }{
		"a long string": {conf: one(`"a":"` + strings.Repeat("<", limit-1000) + `"`)},
		"many keys":     {conf: one(members(200_000, `"key%d":1`))},
		"many types":    {conf: one(`"a":[` + members(100_000, `{"type":"t%d"}`) + `]`)},
		"deep":          {conf: one(`"a":` + strings.Repeat("[", 90) + `"` + strings.Repeat("x", limit/2) + `"` + strings.Repeat("]", 90))},
		"64 plugins":    {conf: fixture.List("pods", "1.0.0", slices.Repeat([]string{fixture.Plugin("provider")}, 64)...)},
		"own keys":      {conf: plain, own: members(100_000, `"other%d":1`)},
	} {
		t.Run(name, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				n.InstallFake("provider")
				n.WriteConf(fixture.ProviderFile, c.conf)
				pod, before := n.NewPod("web"), n.Snapshot()
				n.Must(capped("ADD", pod, strings.NewReader(fixture.Stdin(c.own))).Err)
				n.RemoveConf(fixture.ProviderFile)
				n.Must(capped("DEL", pod, strings.NewReader(fixture.Stdin(c.own))).Err)
				n.MustBeAsBefore(before)
				if left := fixture.Ledger(n, "provider"); len(left) > 0 {
					t.Errorf("DEL did not reach the provider, which holds %v", left)
				}
			})
		})
	}
}
