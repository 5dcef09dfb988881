package runtimeconf

import (
	"bytes"
	"cmp"
	"debug/buildinfo"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

const (
	containerdConfig = "/etc/containerd/config.toml"
	containerdSocket = "/run/containerd/containerd.sock"
	// vendorConfig is read-only, on Flatcar and in system extensions.
	vendorConfig = "/usr/share/containerd/config.toml"
)

type containerdFile struct {
	Version         int      `toml:"version"`
	Imports         []string `toml:"imports"`
	DisabledPlugins []string `toml:"disabled_plugins"`
	GRPC            grpcKeys `toml:"grpc"`
	// The CRI plugin has had a new name in each version of the format.
	Plugins struct {
		V1   *criKeys `toml:"cri"`
		V2   *criKeys `toml:"io.containerd.grpc.v1.cri"`
		V3   *criKeys `toml:"io.containerd.cri.v1.runtime"`
		GRPC grpcKeys `toml:"io.containerd.server.v1.grpc"`
	} `toml:"plugins"`

	path string
}

type grpcKeys struct {
	Address string `toml:"address"`
}

type criKeys struct {
	CNI *cniKeys `toml:"cni"`
}

// cniKeys are spelt one way in the file, and another in the daemon's status.
type cniKeys struct {
	BinDir           string   `toml:"bin_dir" json:"binDir"`
	BinDirs          []string `toml:"bin_dirs" json:"binDirs"`
	ConfDir          string   `toml:"conf_dir" json:"confDir"`
	ConfTemplate     *string  `toml:"conf_template" json:"confTemplate"`
	MaxConfNum       *int     `toml:"max_conf_num" json:"maxConfNum"`
	InternalLoopback *bool    `toml:"use_internal_loopback" json:"useInternalLoopback"`
}

// sectionOf returns the header of the CNI settings in one version of the format.
func sectionOf(version int) string {
	switch version {
	case 1:
		return "[plugins.cri.cni]"
	case 0, 2:
		return `[plugins."io.containerd.grpc.v1.cri".cni]`
	}
	return `[plugins."io.containerd.cri.v1.runtime".cni]`
}

func readContainerd(r *Runtime, q Query) error {
	d := r.distro
	r.Socket, r.daemon = d.socket, listener(q.Root, d.socket)
	ofDaemon, _ := r.daemon.path("", "config", "c")
	candidates := []string{q.Config, ofDaemon, d.config}
	if d.socket == containerdSocket {
		candidates = append(candidates, containerdConfig, vendorConfig)
	}
	r.Config = firstExisting(q.Root, candidates...)
	if r.Config != "" && d.templates != nil {
		r.ConfDir, r.BinDirs = StandardConfDir, []string{StandardBinDir}
	}
	files, err := r.containerdFiles()
	for _, file := range files {
		r.Socket = cmp.Or(file.Plugins.GRPC.Address, file.GRPC.Address, r.Socket)
		r.servesNoCRI = r.servesNoCRI || slices.ContainsFunc(file.DisabledPlugins, func(name string) bool {
			return name == "cri" || name == "io.containerd.grpc.v1.cri"
		})
	}
	if r.Socket != d.socket {
		r.daemon = listener(q.Root, r.Socket)
	}
	if r.dropIns != "" || r.isContainerd2(files) {
		r.mergeByKey(files)
	} else {
		r.takeLastSection(files)
	}
	return err
}

// containerdFiles reads the main file and its imports in containerd's order:
// breadth first, each file once. There are no imports but those that a file names.
func (r *Runtime) containerdFiles() (files []*containerdFile, err error) {
	var queue []string
	if r.Config != "" {
		queue = append(queue, r.Config)
	}
	if r.isManaged() {
		r.dropIns = r.distro.dropIns
		queue = append(queue, r.root.Glob(r.dropIns)...)
	}
	for i := 0; i < len(queue); i++ {
		file := &containerdFile{path: queue[i]}
		if err := readTOML(r.root, file.path, file); err != nil {
			return files, err
		}
		if files = append(files, file); i == 0 {
			r.configVersion = max(file.Version, 1)
		}
		if r.dropIns != "" {
			continue // What it imports was made from the drop-ins as they were at the last start.
		}
		for _, pattern := range file.imports() {
			paths := []string{pattern}
			if strings.Contains(pattern, "*") {
				paths = r.root.Glob(pattern)
			}
			queue = append(queue, slices.DeleteFunc(paths, func(path string) bool { return slices.Contains(queue, path) })...)
		}
	}
	return files, nil
}

// isManaged reports whether the distribution makes containerd's file from its drop-ins.
func (r *Runtime) isManaged() bool {
	if r.distro.dropIns == "" || r.Config == "" {
		return r.distro.dropIns != ""
	}
	data, _ := safefile.Read(r.root.Path(r.Config)) // The next read reports it.
	return bytes.Contains(data, []byte(r.distro.managed))
}

func (f *containerdFile) imports() (patterns []string) {
	for _, pattern := range f.Imports {
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(filepath.Dir(f.path), pattern)
		}
		patterns = append(patterns, filepath.Clean(pattern))
	}
	return patterns
}

// isContainerd2 goes by the program that a restart would run, and else by the files' dialect.
func (r *Runtime) isContainerd2(files []*containerdFile) bool {
	const module = "github.com/containerd/containerd"
	if r.configVersion >= 3 {
		return true
	}
	exe, _ := os.Readlink(r.daemon.proc + "/exe") // It is stopped, or out of sight.
	for _, path := range []string{strings.TrimSuffix(exe, " (deleted)"), "/usr/local/bin/containerd", "/usr/bin/containerd"} {
		if info, err := os.Stat(r.root.Path(path)); err != nil || !info.Mode().IsRegular() {
			continue
		}
		if info, err := buildinfo.ReadFile(r.root.Path(path)); err == nil {
			return strings.HasPrefix(info.Path, module+"/v2/") || slices.ContainsFunc(info.Deps, func(m *debug.Module) bool { return m.Path == module+"/v2" })
		}
	}
	return slices.ContainsFunc(files, func(f *containerdFile) bool { return f.Plugins.V3 != nil })
}

// mergeByKey is containerd 2. It brings each file up to date, and a table that
// already has the newest name wins over one that would be renamed to it.
func (r *Runtime) mergeByKey(files []*containerdFile) {
	for _, file := range files {
		sections := []*criKeys{file.Plugins.V3}
		if file.Version <= 2 {
			sections = append(sections, file.Plugins.V2)
		}
		if file.Version <= 1 {
			sections = append(sections, file.Plugins.V1)
		}
		i := slices.IndexFunc(sections, func(s *criKeys) bool { return s != nil && s.CNI != nil })
		if i < 0 {
			continue
		}
		if sections[i].CNI.applyTo(&r.Settings); sections[i].CNI.ConfDir != "" || r.setBy == "" {
			r.setBy, r.table = file.path, sectionOf(3-i)
		}
	}
	if r.dropIns != "" || len(files) == 0 {
		return
	}
	for _, pattern := range files[0].imports() {
		if base := filepath.Base(pattern); (base == "*" || base == "*.toml") && !strings.Contains(filepath.Dir(pattern), "*") {
			r.dropIns = filepath.Join(filepath.Dir(pattern), "*.toml")
		}
	}
}

// takeLastSection is containerd 1.x, where a file with any key of the CRI plugin replaces them all.
func (r *Runtime) takeLastSection(files []*containerdFile) {
	for _, file := range files {
		r.configVersion = cmp.Or(file.Version, r.configVersion)
	}
	for _, file := range slices.Backward(files) {
		section := file.Plugins.V2
		if r.configVersion == 1 {
			section = file.Plugins.V1
		}
		if section == nil {
			continue
		}
		if r.setBy = file.path; section.CNI != nil {
			section.CNI.applyTo(&r.Settings)
			r.table = sectionOf(r.configVersion)
		}
		return
	}
}

func (keys *cniKeys) applyTo(s *Settings) {
	if keys.ConfDir != "" {
		s.ConfDir = filepath.Clean(keys.ConfDir)
	}
	if keys.BinDir != "" {
		s.BinDirs = filepath.SplitList(keys.BinDir)
	} else if len(keys.BinDirs) > 0 {
		s.BinDirs = keys.BinDirs
	}
	override(&s.ConfTemplate, keys.ConfTemplate)
	override(&s.MaxConfNum, keys.MaxConfNum)
	override(&s.InternalLoopback, keys.InternalLoopback)
}
