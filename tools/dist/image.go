package main

import (
	"bytes"
	"fmt"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// writeImage writes an OCI archive with one named index, which holds an image
// for each architecture.
func (r release) writeImage(w io.Writer) error {
	var index v1.ImageIndex = empty.Index
	for _, arch := range r.arches {
		image, err := r.image(arch)
		if err != nil {
			return fmt.Errorf("image for %s: %w", arch, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform(arch)}})
	}

	dir, err := os.MkdirTemp("", "backstop-image")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	oci, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	// containerd takes the name from the first; podman and skopeo from the second.
	name := r.imageName()
	names := map[string]string{"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name}
	if err := oci.AppendIndex(index, layout.WithAnnotations(names)); err != nil {
		return err
	}
	files, err := readFiles(dir, "", ".")
	if err != nil {
		return err
	}
	for i := range files {
		files[i].mode = 0o644
	}
	return writeTar(w, files, r.time)
}

func (r release) imageName() string { return r.repository + ":" + r.version }

func (r release) image(arch string) (v1.Image, error) {
	layer, err := r.layer(arch)
	if err != nil {
		return nil, err
	}
	target := platform(arch)
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS:           target.OS,
		Architecture: target.Architecture,
		Variant:      target.Variant,
		Created:      v1.Time{Time: r.time},
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/backstopctl"},
			Labels: map[string]string{
				"org.opencontainers.image.title":       "backstop",
				"org.opencontainers.image.description": summary,
				"org.opencontainers.image.licenses":    license,
				"org.opencontainers.image.version":     r.version,
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(base, mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: r.time}}})
}

func (r release) layer(arch string) (v1.Layer, error) {
	programs, err := r.programs(arch, "")
	if err != nil {
		return nil, err
	}
	licenseFile, err := readFile("LICENSE", "LICENSE")
	if err != nil {
		return nil, err
	}
	var compressed bytes.Buffer
	if err := writeTarGz(&compressed, append(programs, licenseFile), r.time); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(compressed.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
}

func platform(arch string) *v1.Platform {
	p := &v1.Platform{OS: "linux", Architecture: arch}
	if arch == "arm" {
		p.Variant = "v7" // GOARM in dist.mk
	}
	return p
}
