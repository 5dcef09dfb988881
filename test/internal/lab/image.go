package lab

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// BusyboxImage is on every node, and is also its sandbox image. By default it idles until SIGTERM.
const BusyboxImage = "localhost/busybox:lab"

const idleCommand = `["sh", "-c", "trap 'exit 0' TERM INT; while :; do sleep 86400 & wait; done"]`

// ImportImage loads an OCI archive for Kubernetes to use, and returns the image's name.
func (n *Node) ImportImage(t testing.TB, archive string) string {
	t.Helper()
	name := imageName(t, n, archive)
	n.engine.importImage(t, n, archive, name)
	Eventually(t, callTimeout, "CRI knows the image "+name, func() error {
		status, err := n.images.ImageStatus(t.Context(), &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}})
		if err == nil && status.GetImage() == nil {
			return errors.New("not listed")
		}
		return err
	})
	return name
}

func imageName(t testing.TB, n *Node, archive string) string {
	t.Helper()
	var index struct {
		Manifests []struct{ Annotations map[string]string }
	}
	check(t, json.Unmarshal([]byte(n.Run(t, "tar", "--extract", "--to-stdout", "--file", archive, "index.json")), &index))
	if len(index.Manifests) == 0 {
		t.Fatalf("%s holds no image", archive)
	}
	return index.Manifests[0].Annotations["org.opencontainers.image.ref.name"]
}

type tarEntry struct {
	tar.Header
	content []byte
}

// BusyboxArchive writes [BusyboxImage] as an OCI archive and returns its path.
func BusyboxArchive(t testing.TB) string {
	t.Helper()
	layer := busyboxLayer(t)
	config := fmt.Appendf(nil,
		`{"os": "linux", "architecture": %q, "config": {"Env": ["PATH=/bin"], "Cmd": %s}, "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`,
		runtime.GOARCH, idleCommand, sha256.Sum256(layer))
	manifest := fmt.Appendf(nil, `{"schemaVersion": 2, "config": {%s}, "layers": [{%s}]}`,
		descriptor("config.v1+json", config), descriptor("layer.v1.tar", layer))
	index := fmt.Appendf(nil,
		`{"schemaVersion": 2, "manifests": [{%s, "annotations": {"io.containerd.image.name": %q, "org.opencontainers.image.ref.name": %[2]q}}]}`,
		descriptor("manifest.v1+json", manifest), BusyboxImage)
	entries := []tarEntry{
		{tar.Header{Name: "oci-layout"}, []byte(`{"imageLayoutVersion": "1.0.0"}`)},
		{tar.Header{Name: "index.json"}, index},
	}
	for _, blob := range [][]byte{manifest, config, layer} {
		entries = append(entries, tarEntry{tar.Header{Name: fmt.Sprintf("blobs/sha256/%x", sha256.Sum256(blob))}, blob})
	}
	path := filepath.Join(t.TempDir(), "busybox.tar")
	check(t, os.WriteFile(path, pack(t, entries...), 0o644))
	return path
}

func descriptor(kind string, blob []byte) string {
	return fmt.Sprintf(`"mediaType": "application/vnd.oci.image.%s", "digest": "sha256:%x", "size": %d`, kind, sha256.Sum256(blob), len(blob))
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
