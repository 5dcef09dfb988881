package settings

import (
	"fmt"
	"strings"
	"unicode"
)

// unknownKey returns the error for a key that is not one of keys. At the top
// level runtimes and other installers add keys of their own, so there only one
// that was plainly meant for Backstop is an error.
func unknownKey(name string, keys []key, prefix string) error {
	if meant := closest(name, keys); meant != "" {
		return fmt.Errorf("unknown key %.64q: did you mean %q?", prefix+name, prefix+meant)
	}
	if prefix != "" {
		return fmt.Errorf("unknown key %.64q: the keys here are %s", prefix+name, names(keys))
	}
	for _, section := range keys {
		for _, k := range section.section {
			if strings.EqualFold(name, k.name) || strings.EqualFold(name, section.name+"."+k.name) {
				return fmt.Errorf(`misplaced key %q: write it as %q: {%q: ...}`, name, section.name, k.name)
			}
		}
	}
	return nil
}

// Misplaced reports whether name is, or nearly is, a key of Backstop's entry.
// Beside "plugins" instead of inside the entry, such a key would be ignored.
func Misplaced(name string) bool {
	return unknownKey(name, Default().keys(), "") != nil
}

func closest(name string, keys []key) string {
	const longKey = 8
	name = strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
	for _, k := range keys {
		slips := 1
		if len(k.name) >= longKey {
			slips = 2
		}
		if withinEdits(name, strings.ToLower(k.name), slips) {
			return k.name
		}
	}
	return ""
}

// withinEdits reports whether at most n insertions, deletions, changes or
// swaps of neighbours turn a into b.
func withinEdits(a, b string, n int) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	switch {
	case a == "" || b == "":
		return len(a)+len(b) <= n
	case n == 0 || len(a) > len(b)+n || len(b) > len(a)+n:
		return false
	case len(a) > 1 && len(b) > 1 && a[0] == b[1] && a[1] == b[0] && withinEdits(a[2:], b[2:], n-1):
		return true
	}
	return withinEdits(a[1:], b, n-1) || withinEdits(a, b[1:], n-1) || withinEdits(a[1:], b[1:], n-1)
}
