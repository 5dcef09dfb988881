package main

import (
	"io"
	"path"
	"slices"
	"strings"

	"github.com/goreleaser/nfpm/v2"
	"github.com/goreleaser/nfpm/v2/deb"
	"github.com/goreleaser/nfpm/v2/files"
	"github.com/goreleaser/nfpm/v2/rpm"
)

const (
	summary = "CNI meta-plugin that keeps pods starting and stopping without their network provider"
	license = "Apache-2.0"
)

// rpmArches has the architectures that get packages, by Go's name.
var rpmArches = map[string]string{"amd64": "x86_64", "arm64": "aarch64"}

// A format is a kind of package, with the paths on which distros disagree.
type format struct {
	packager    nfpm.Packager
	zshDir      string
	licensePath string
}

var (
	debFormat = format{deb.Default, "/zsh/vendor-completions/", "/usr/share/doc/backstop/copyright"}
	rpmFormat = format{rpm.DefaultRPM, "/zsh/site-functions/", "/usr/share/licenses/backstop/LICENSE"}
)

func (r release) writePackage(w io.Writer, f format, arch string) error {
	members, err := r.packageFiles(f, arch)
	if err != nil {
		return err
	}
	info := &nfpm.Info{
		Name:        "backstop",
		Arch:        arch,
		Version:     r.version,
		Section:     "net",
		Priority:    "optional",
		Maintainer:  "The Backstop Authors",
		Description: summary + "\nRun `backstopctl install` to put it in front of this node's provider.",
		License:     license,
		MTime:       r.time,
	}
	info.RPM.BuildHost = "localhost"
	info.Scripts.PostInstall = "tools/dist/scripts/postinstall.sh"
	info.Scripts.PreRemove = "tools/dist/scripts/preremove.sh"
	for _, dir := range ownFolders(members) {
		info.Contents = append(info.Contents, &files.Content{
			Type:        files.TypeDir,
			Destination: dir,
			FileInfo:    &files.ContentFileInfo{Mode: 0o755, MTime: r.time},
		})
	}
	for _, m := range members {
		info.Contents = append(info.Contents, &files.Content{
			Source:      m.source,
			Destination: m.name,
			FileInfo:    &files.ContentFileInfo{Mode: m.mode, MTime: r.time},
		})
	}
	return f.packager.Package(nfpm.WithDefaults(info), w)
}

// ownFolders lists the folders that only this package uses. rpm removes none
// that a package has not declared.
func ownFolders(members []file) []string {
	var dirs []string
	for _, m := range members {
		for dir := path.Dir(m.name); strings.Contains(dir, "/backstop"); dir = path.Dir(dir) {
			dirs = append(dirs, dir)
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// packageFiles holds nothing in the runtime's folders. What `backstopctl
// install` puts there is a copy, which no package manager can take from under
// a conf.
func (r release) packageFiles(f format, arch string) ([]file, error) {
	programs, err := r.programs(arch, "/usr/bin")
	if err != nil {
		return nil, err
	}
	shared, err := readFiles(r.stage, "/usr", "share")
	if err != nil {
		return nil, err
	}
	for i := range shared {
		shared[i].name = strings.Replace(shared[i].name, "/zsh/site-functions/", f.zshDir, 1)
	}
	docs, err := readManual("/usr/share/doc/backstop")
	if err != nil {
		return nil, err
	}
	all := slices.Concat(programs, shared, docs)
	for _, doc := range docs {
		if unit, _ := path.Match("conf/systemd/*.service", doc.source); unit {
			all = append(all, file{name: path.Join("/usr/lib/systemd/system", path.Base(doc.name)), source: doc.source, mode: 0o644})
		}
	}
	return append(all, file{name: f.licensePath, source: "LICENSE", mode: 0o644}), nil
}
