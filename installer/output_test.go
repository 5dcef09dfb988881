package main

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

func FuzzTextReachesATerminalAsText(f *testing.F) {
	for _, seed := range []string{"é ✓", "\x1b]0;x\a", "a\r\n\tb", "\u009b2J", "\x9b2J", "\u202egpj", "\x7f", "\U000e0001", `"\`} {
		f.Add(seed)
	}
	isHarmless := func(s string) bool {
		return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsGraphic(r) })
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got := plain(text); !isHarmless(got) || isHarmless(text) && got != text {
			t.Errorf("plain(%q) = %q", text, got)
		}
		encoded, _ := json.Marshal(text)
		escaped := plainJSON(string(encoded))
		var decoded string
		if err := json.Unmarshal([]byte(escaped), &decoded); err != nil || !isHarmless(escaped) || utf8.ValidString(text) && decoded != text {
			t.Errorf("plainJSON(%q) = %q: %v", encoded, escaped, err)
		}
	})
}

func TestEveryCommandHasAnExample(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if !cmd.Hidden && (cmd.Short == "" || !strings.Contains(cmd.Example, "backstopctl")) {
			t.Errorf("%s lacks its summary or an example", cmd.CommandPath())
		}
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(newRootCommand())
}
