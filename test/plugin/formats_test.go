package plugin_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// Each folder in testdata is the state that a release wrote, and is never edited.
// It holds four pods, whose container IDs say what they are: bridged, attached,
// owed and gone. Their provider is a script, of which only the retained copy is
// left, and which saves the input of each DEL in /run.
func TestStateOfEveryFormatIsTornDown(t *testing.T) {
	const bootID = "11111111-1111-4111-8111-111111111111"
	folders, err := filepath.Glob("testdata/format*")
	if err != nil || len(folders) == 0 {
		t.Fatal("no fixture", err)
	}
	for _, folder := range folders {
		for _, boot := range []string{"same boot", "after a reboot"} {
			t.Run(filepath.Base(folder)+"/"+boot, func(t *testing.T) {
				fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
					before := n.Snapshot()
					n.Must(os.CopyFS(sandbox.StateDir, os.DirFS(folder)))
					n.Must(filepath.WalkDir(sandbox.StateDir, func(path string, _ fs.DirEntry, _ error) error { return os.Chmod(path, 0o700) }))
					if boot == "same boot" {
						n.WriteFile("/run/fixture-boot", bootID)
						n.Must(unix.Mount("/run/fixture-boot", "/proc/sys/kernel/random/boot_id", "", unix.MS_BIND, ""))
					}
					refused := fixture.Call("STATUS", nil, fixture.Stdin(`"fallback":{"when":"bootstrap"}`))
					fixture.WantError(t, refused.Err, codeUnavailable, "a provider has served")

					for _, id := range []string{"bridged", "attached", "owed", "gone"} {
						n.Must(fixture.Call("DEL", &sandbox.Pod{ID: id, IfName: "eth0", Namespace: "default", Name: id}, fixture.Stdin()).Err)
					}
					n.Must(fixture.Call("GC", nil, fixture.Stdin()).Err)
					for _, id := range []string{"attached", "owed"} {
						if got := n.ReadFile("/run/del-" + id); !strings.Contains(got, "from-the-record") || !strings.Contains(got, "10.96.0.10") {
							t.Errorf("the DEL of %s got %s", id, got)
						}
					}
					n.MustBeAsBefore(before)
				})
			})
		}
	}
}
