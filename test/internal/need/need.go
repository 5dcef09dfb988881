// Package need skips a test that this machine cannot run, and says why.
// With CI=true a skip is a failure, so that CI never passes by doing nothing.
package need

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Skip ends the test with a reason: skipped, or failed when CI=true.
func Skip(t testing.TB, format string, args ...any) {
	t.Helper()
	reason := fmt.Sprintf(format, args...)
	if os.Getenv("CI") == "true" {
		t.Fatalf("cannot run, and CI=true forbids a skip: %s", reason)
	}
	t.Skip(reason)
}

// Root skips the test unless it runs as root.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Skip(t, "needs root")
	}
}

// Program returns the path of a program, or skips the test. It also looks in
// the sbin folders, which the PATH of an ordinary user lacks.
func Program(t testing.TB, name string) string {
	t.Helper()
	for _, dir := range []string{"", "/usr/sbin", "/sbin"} {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	Skip(t, "needs the program %s", name)
	return ""
}
