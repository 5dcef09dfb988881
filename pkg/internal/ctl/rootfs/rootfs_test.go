package rootfs

import (
	"os"
	"path/filepath"
	"testing"
)

func TestPathNeverLeavesTheRoot(t *testing.T) {
	dir := t.TempDir()
	for link, target := range map[string]string{"absolute": "/etc", "up": "../../..", "chain": "absolute/cni", "loop": "/loop"} {
		if err := os.Symlink(target, filepath.Join(dir, link)); err != nil {
			t.Fatal(err)
		}
	}
	for path, want := range map[string]string{
		"/opt/cni":        "opt/cni",
		"/absolute/hosts": "etc/hosts",
		"/up/etc":         "etc",
		"/chain/net.d":    "etc/cni/net.d",
		"/../../x":        "x",
	} {
		if got := Root(dir).Path(path); got != filepath.Join(dir, want) {
			t.Errorf("Path(%q) = %q, want %q below the root", path, got, want)
		}
	}
	if err := os.MkdirAll(Root(dir).Path("/loop/x"), 0o755); err == nil {
		t.Error("a folder was made through a loop of links")
	}
}
