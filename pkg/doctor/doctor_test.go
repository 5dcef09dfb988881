package doctor

import (
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func readAll(t *testing.T, pattern string) string {
	t.Helper()
	paths, _ := filepath.Glob(pattern)
	var all strings.Builder
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		all.Write(data)
	}
	return all.String()
}

func TestEveryCheckHasAScriptAndARowInTheDocs(t *testing.T) {
	scripts, docs := readAll(t, "../../test/cli/testdata/*.txtar"), readAll(t, "../../docs/troubleshooting.md")
	for _, c := range checks {
		if !regexp.MustCompile(`(?m)^(findings .*:|stdout '.* )` + c.code + `\b`).MatchString(scripts) {
			t.Errorf("no script builds the fault of %s", c.code)
		}
		if !strings.Contains(docs, "\n| `"+c.code+"` | "+string(c.severity)) {
			t.Errorf("docs/troubleshooting.md has no row for %s, %s", c.code, c.severity)
		}
	}
}

func TestRangeSize(t *testing.T) {
	for _, test := range []struct {
		subnet, start, end string
		want               int
	}{
		{"10.0.0.0/24", "", "", 253},
		{"10.0.0.0/30", "", "", 1},
		{"10.0.0.0/16", "10.0.1.10", "10.0.2.9", 256},
		{"10.0.0.0/24", "10.0.0.1", "10.0.0.9", 8},
		{"fd00::/120", "", "", 254},
		{"fd00::/48", "", "", 1 << 24},
	} {
		r := addrRange{Subnet: netip.MustParsePrefix(test.subnet)}
		r.RangeStart, _ = netip.ParseAddr(test.start)
		r.RangeEnd, _ = netip.ParseAddr(test.end)
		if got := r.size(); got != test.want {
			t.Errorf("%+v: %d addresses", test, got)
		}
	}
}
