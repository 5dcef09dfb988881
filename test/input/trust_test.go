package input_test

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

func TestNamesCannotLeaveTheirFolder(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		for _, name := range []string{"../../escape", "a/b", "..", "a b", "a\nb"} {
			for _, verb := range []string{"ADD", "DEL"} {
				pod := n.NewPod("web")
				byID, byLink := *pod, *pod
				byID.ID, byLink.IfName = name, name
				fixture.WantError(t, fixture.Call(verb, &byID, fixture.Stdin()).Err, 4, "CNI_CONTAINERID")
				fixture.WantError(t, fixture.Call(verb, &byLink, fixture.Stdin()).Err, 4, "CNI_IFNAME")
				quoted, _ := json.Marshal(name)
				fixture.WantError(t, fixture.Call(verb, pod, `{"name":`+string(quoted)+`}`).Err, 7, `"name"`)
			}
		}
		for _, delegate := range []string{`{"type":"../../../bin/true"}`, `{"type":"/bin/true"}`, `{"type":"a","name":"../b"}`} {
			fixture.WantError(t, fixture.Call("ADD", n.NewPod("web"), fixture.Stdin(`"delegate":`+delegate)).Err, 7, `"delegate"`)
		}
		if entries, _ := os.ReadDir("/var/lib/cni"); len(entries) != 1 {
			t.Errorf("beside the state folder: %v", entries)
		}
	})
}

func TestOddNamesStayText(t *testing.T) {
	const odd = "\x1b[2J\n{\"verb\":\"FORGED\"}\" -j ACCEPT ../.."
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.Must(os.MkdirAll(sandbox.StateDir, 0o755))
		pod := n.NewPod("web")
		pod.Name, pod.IfName, pod.ID = odd, "\x1b\"$'*\\", strings.Repeat("long", 60)
		n.Must(fixture.Call("ADD", pod, fixture.Stdin()).Err)
		if rules := n.Snapshot().Only("rule").String(); rules == "" || strings.ContainsAny(rules, "\x1b$") {
			t.Errorf("rules:\n%q", rules)
		}
		n.Must(filepath.Walk(sandbox.StateDir, func(path string, info fs.FileInfo, err error) error {
			if err == nil && (info.Mode().Perm()&0o077 != 0 || strings.ContainsAny(path, "\x1b\n")) {
				t.Errorf("%q has mode %v", path, info.Mode())
			}
			return err
		}))
		n.Must(fixture.Call("DEL", pod, fixture.Stdin()).Err)
		if left := n.Snapshot().Only("record", "lease"); len(left) > 0 {
			t.Errorf("left:\n%s", left)
		}
		var verbs []string
		for line := range strings.Lines(n.ReadFile(sandbox.StateDir + "/calls.log")) {
			var entry struct{ Verb, Pod string }
			if n.Must(json.Unmarshal([]byte(line), &entry)); entry.Pod != "default/"+odd || strings.Contains(line, "\x1b") {
				t.Errorf("log line %q", line)
			}
			verbs = append(verbs, entry.Verb)
		}
		if strings.Join(verbs, " ") != "ADD DEL" {
			t.Errorf("the log has %v", verbs)
		}
	})
}

func TestNoRetainedBinaryRunsFromWhereOthersCanWrite(t *testing.T) {
	for name, pattern := range map[string]string{"state": "", "shelf": "/retained", "set": "/retained/*", "binary": "/retained/*/provider"} {
		t.Run(name, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				n.InstallFake("provider")
				n.WriteConf(fixture.ProviderFile, plain)
				network := n.Network(fixture.Backstop())
				pod := fixture.Start(t, n, network, "web")
				n.Uninstall("provider")
				paths, err := filepath.Glob(sandbox.StateDir + pattern)
				n.Must(err)
				n.Must(os.Chmod(paths[0], 0o777))

				n.Must(network.Del(pod))
				if calls, debts := fixture.Calls(n, "DEL"), n.Snapshot().Only("debt"); len(calls) != 0 || len(debts) != 1 {
					t.Errorf("ran %v, and owes %v", calls, debts)
				}
			})
		})
	}
}
