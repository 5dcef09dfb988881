package runtimeconf

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/rootfs"
)

const (
	containerdConfig = "/etc/containerd/config.toml"
	containerdSocket = "/run/containerd/containerd.sock"
	// containerd 2.2 and later import these unless told otherwise.
	containerdDropIns = "/etc/containerd/conf.d/*.toml"
)

type containerdFile struct {
	Version         int      `toml:"version"`
	Imports         []string `toml:"imports"`
	DisabledPlugins []string `toml:"disabled_plugins"`
	GRPC            grpcKeys `toml:"grpc"`
	// The CRI plugin has had a new name in each version of the format.
	Plugins struct {
		V1   criKeys  `toml:"cri"`
		V2   criKeys  `toml:"io.containerd.grpc.v1.cri"`
		V3   criKeys  `toml:"io.containerd.cri.v1.runtime"`
		GRPC grpcKeys `toml:"io.containerd.server.v1.grpc"`
	} `toml:"plugins"`
}

type grpcKeys struct {
	Address string `toml:"address"`
}

type criKeys struct {
	CNI cniKeys `toml:"cni"`
}

type cniKeys struct {
	BinDir           string   `toml:"bin_dir"`
	BinDirs          []string `toml:"bin_dirs"`
	ConfDir          string   `toml:"conf_dir"`
	ConfTemplate     *string  `toml:"conf_template"`
	MaxConfNum       *int     `toml:"max_conf_num"`
	InternalLoopback *bool    `toml:"use_internal_loopback"`
}

// Section is the header of the CNI settings in this containerd's configuration.
func (r Runtime) Section() string {
	switch r.ConfigVersion {
	case 1:
		return "[plugins.cri.cni]"
	case 0, 2:
		return `[plugins."io.containerd.grpc.v1.cri".cni]`
	}
	return `[plugins."io.containerd.cri.v1.runtime".cni]`
}

func readContainerd(q Query, d distro, rt Runtime) (Runtime, error) {
	rt.Name, rt.Socket = Containerd, d.socket
	candidates := []string{q.Config, d.config}
	if q.Root == "" && q.Config == "" {
		candidates[0] = configOfDaemon(d.socket)
	}
	if d.socket == containerdSocket {
		candidates = append(candidates, containerdConfig)
	}
	if rt.Config = firstExisting(q.Root, candidates...); rt.Config == "" {
		return rt, nil
	}
	if d.template != "" {
		rt.ConfDir, rt.BinDirs = StandardConfDir, []string{StandardBinDir}
	}
	err := rt.loadContainerd(q.Root)
	// MicroK8s names the folders by the snap's revision, which the next refresh leaves behind.
	if d.confDir != StandardConfDir && q.Root.Same(rt.ConfDir, d.confDir) {
		rt.ConfDir = d.confDir
	}
	return rt, err
}

// loadContainerd reads the main file and its imports in containerd's order:
// breadth first, each file once, later ones winning.
func (r *Runtime) loadContainerd(root rootfs.Root) error {
	queue := []string{r.Config}
	for i := 0; i < len(queue); i++ {
		var file containerdFile
		if err := readTOML(root, queue[i], &file); err != nil {
			return err
		}
		if i == 0 {
			r.ConfigVersion = max(file.Version, 1)
			if file.Imports == nil && file.Version >= 3 {
				file.Imports = []string{containerdDropIns}
			}
		}
		r.applyContainerd(&file)
		for _, pattern := range file.Imports {
			if !filepath.IsAbs(pattern) {
				pattern = filepath.Join(filepath.Dir(queue[i]), pattern)
			}
			for _, path := range root.Glob(pattern) {
				if !slices.Contains(queue, path) {
					queue = append(queue, path)
				}
			}
		}
	}
	return nil
}

func (r *Runtime) applyContainerd(file *containerdFile) {
	r.Socket = cmp.Or(file.Plugins.GRPC.Address, file.GRPC.Address, r.Socket)
	for _, name := range []string{"cri", "io.containerd.grpc.v1.cri"} {
		r.criDisabled = r.criDisabled || slices.Contains(file.DisabledPlugins, name)
	}
	// containerd passes over a section that is named for another version.
	switch cmp.Or(file.Version, r.ConfigVersion) {
	case 1:
		r.applyCNI(file.Plugins.V1.CNI)
	case 2:
		r.applyCNI(file.Plugins.V2.CNI)
	default:
		r.applyCNI(file.Plugins.V3.CNI)
	}
}

func (r *Runtime) applyCNI(keys cniKeys) {
	if keys.ConfDir != "" {
		r.ConfDir = filepath.Clean(keys.ConfDir)
	}
	if keys.BinDir != "" {
		r.BinDirs = filepath.SplitList(keys.BinDir)
	} else if len(keys.BinDirs) > 0 {
		r.BinDirs = keys.BinDirs
	}
	override(&r.ConfTemplate, keys.ConfTemplate)
	override(&r.MaxConfNum, keys.MaxConfNum)
	override(&r.InternalLoopback, keys.InternalLoopback)
}

func override[T any](value, with *T) {
	if with != nil {
		*value = *with
	}
}
