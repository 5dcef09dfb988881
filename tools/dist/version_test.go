package main

import "testing"

func TestSemanticVersion(t *testing.T) {
	for described, want := range map[string]string{
		"v1.2.3":                  "1.2.3",
		"1.2.3":                   "1.2.3",
		"v1.2.3-rc.1":             "1.2.3-rc.1",
		"v1.2.3-dirty":            "1.2.3-dirty",
		"v1.2.3-4-g0a1b2c3":       "1.2.4-dev.4.g0a1b2c3",
		"v1.2.3-4-g0a1b2c3-dirty": "1.2.4-dev.4.g0a1b2c3.dirty",
		"v1.2.3-rc.1-12-g0a1b2c3": "1.2.3-rc.1.dev.12.g0a1b2c3",
		"0123456":                 "0.0.0-dev.g0123456",
		"0a1b2c3-dirty":           "0.0.0-dev.g0a1b2c3.dirty",
		"unknown":                 "0.0.0-dev.gunknown",
	} {
		if got, err := semanticVersion(described); got != want || err != nil {
			t.Errorf("semanticVersion(%q) = %q, %v; want %q", described, got, err, want)
		}
	}
}

func TestSemanticVersionRefuses(t *testing.T) {
	for _, described := range []string{"", "v1.2", "nightly", "nightly-4-g0a1b2c3", "v1.2.3+vendor", "../1.2.3"} {
		if got, err := semanticVersion(described); err == nil {
			t.Errorf("semanticVersion(%q) = %q; want an error", described, got)
		}
	}
}
