package firewall

import (
	"slices"
	"strings"
	"testing"
)

func TestSplitListing(t *testing.T) {
	got := splitListing(`-A POSTROUTING -s 10.0.0.2/32 -m comment --comment "name: \"a\" id: \"b\\\"" -j CNI-1`)
	want := []string{"-A", "POSTROUTING", "-s", "10.0.0.2/32", "-m", "comment", "--comment", `name: "a" id: "b\"`, "-j", "CNI-1"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

// FuzzSplitListing requires that no comment can pass for another argument.
func FuzzSplitListing(f *testing.F) {
	f.Add(`" -j ACCEPT \`)
	f.Fuzz(func(t *testing.T, comment string) {
		splitListing(comment)
		quoted := `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, `'`, `\'`).Replace(comment) + `"`
		if got := splitListing("--comment " + quoted + " -j DROP"); !slices.Equal(got, []string{"--comment", comment, "-j", "DROP"}) {
			t.Fatalf("got %q", got)
		}
	})
}
