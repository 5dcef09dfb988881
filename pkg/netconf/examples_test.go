package netconf_test

import (
	"encoding/json"
	"flag"
	"os"
	"regexp"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/cni-backstop/backstop/pkg/netconf"
)

var update = flag.Bool("update", false, "write conf/*.conflist, and the conflist in the README")

func set(key, value string) netconf.Setting {
	return netconf.Setting{Key: key, Value: json.RawMessage(value)}
}

// examples are the files in conf/, by how each differs from what install writes.
var examples = map[string][]netconf.Setting{
	"default":    nil,
	"never":      {set("fallback.when", `"never"`)},
	"bootstrap":  {set("readyFile", `"auto"`), set("fallback.when", `"bootstrap"`), set("fallback.pods", `["kube-system/*"]`)},
	"dual-stack": {set("fallback.subnets", `["198.18.7.0/24", "fd42:bac:5709::/64"]`)},
	"ready-file": {set("provider", `"cbr0"`), set("readyFile", `"/run/flannel/subnet.env"`)},
	"delegate": {set("delegate", `{"name": "pods", "cniVersion": "1.0.0", "plugins": [
		{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.22.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}},
		{"type": "portmap", "capabilities": {"portMappings": true}}]}`)},
}

func mustHold(t *testing.T, path string, want []byte) {
	t.Helper()
	if *update {
		if err := os.WriteFile(path, want, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(path)
	if diff := cmp.Diff(string(want), string(got)); err != nil || diff != "" {
		t.Errorf("%s is out of date (%v); run go test ./pkg/netconf -update\n%s", path, err, diff)
	}
}

func TestExamplesAreWhatInstallWrites(t *testing.T) {
	for name, changes := range examples {
		conf, err := netconf.New(changes...)
		if err != nil {
			t.Fatal(err)
		}
		mustHold(t, "../../conf/"+name+".conflist", conf)
	}
}

func TestTheREADMEShowsWhatInstallWrites(t *testing.T) {
	const path = "../../README.md"
	readme, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	conf, err := netconf.New()
	if err != nil {
		t.Fatal(err)
	}
	// Lists and capabilities are run together, to keep the page short.
	for _, join := range [][2]string{{`\[\s+"`, `["`}, {`(\d",)\s+("\d)`, "$1 $2"}, {`"\s+\]`, `"]`}, {`true,\s+("(?:[bcdm]|inf|ips|port))`, "true, $1"}} {
		conf = regexp.MustCompile(join[0]).ReplaceAll(conf, []byte(join[1]))
	}
	block := regexp.MustCompile("(?s)```json\n(\\{\n  \"cniVersion\".*?)```").FindSubmatchIndex(readme)
	if block == nil {
		t.Fatal("the README has no conflist")
	}
	mustHold(t, path, []byte(string(readme[:block[2]])+string(conf)+string(readme[block[3]:])))
}
