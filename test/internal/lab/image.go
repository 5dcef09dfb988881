package lab

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// BusyboxImage is on every node, and is also its sandbox image. By default it idles until SIGTERM.
const BusyboxImage = "localhost/busybox:lab"

const idleCommand = `["sh", "-c", "trap 'exit 0' TERM INT; while :; do sleep 86400 & wait; done"]`

// ImportImage loads an image archive for Kubernetes to use.
func (n *Node) ImportImage(t testing.TB, archive string) {
	t.Helper()
	n.Run(t, "ctr", "--namespace", "k8s.io", "images", "import", archive)
}

type tarEntry struct {
	tar.Header
	content []byte
}

// BusyboxArchive writes [BusyboxImage] in the format of `docker save` and returns its path.
func BusyboxArchive(t testing.TB) string {
	t.Helper()
	layer := busyboxLayer(t)
	config := fmt.Appendf(nil,
		`{"os": "linux", "architecture": %q, "config": {"Env": ["PATH=/bin"], "Cmd": %s}, "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`,
		runtime.GOARCH, idleCommand, sha256.Sum256(layer))
	manifest := fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, BusyboxImage)
	path := filepath.Join(t.TempDir(), "busybox.tar")
	check(t, os.WriteFile(path, pack(t,
		tarEntry{tar.Header{Name: "manifest.json"}, manifest},
		tarEntry{tar.Header{Name: "config.json"}, config},
		tarEntry{tar.Header{Name: "layer.tar"}, layer},
	), 0o644))
	return path
}

func busyboxLayer(t testing.TB) []byte {
	t.Helper()
	path := lookPath(t, "busybox")
	binary, err := os.ReadFile(path)
	check(t, err)
	applets, err := exec.Command(path, "--list").Output()
	check(t, err)
	entries := []tarEntry{
		{tar.Header{Name: "bin/", Typeflag: tar.TypeDir}, nil},
		{tar.Header{Name: "tmp/", Typeflag: tar.TypeDir}, nil},
		{tar.Header{Name: "bin/busybox"}, binary},
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			entries = append(entries, tarEntry{tar.Header{Name: "bin/" + applet, Typeflag: tar.TypeSymlink, Linkname: "busybox"}, nil})
		}
	}
	return pack(t, entries...)
}

func pack(t testing.TB, entries ...tarEntry) []byte {
	t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, entry := range entries {
		entry.Mode, entry.Size = 0o755, int64(len(entry.content))
		check(t, w.WriteHeader(&entry.Header))
		_, err := w.Write(entry.content)
		check(t, err)
	}
	check(t, w.Close())
	return archive.Bytes()
}
