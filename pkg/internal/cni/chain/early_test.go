package chain

import (
	"os"
	"path/filepath"
	"testing"
)

func TestANameAloneDoesNotMakeAPluginInert(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	for _, program := range []string{self, script(t, "#!/bin/sh\n")} {
		impostor := filepath.Join(t.TempDir(), "portmap")
		if err := os.Symlink(program, impostor); err != nil || isInert(impostor) {
			t.Errorf("%s would be started early: %v", program, err)
		}
	}
}
