package runtimeconf

import (
	"cmp"
	"path/filepath"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/rootfs"
)

const (
	crioConfig  = "/etc/crio/crio.conf"
	crioDropIns = "/etc/crio/crio.conf.d"
	crioSocket  = "/var/run/crio/crio.sock"
)

type crioFile struct {
	CRIO *struct {
		API struct {
			Listen string `toml:"listen"`
		} `toml:"api"`
		Network struct {
			NetworkDir     string   `toml:"network_dir"`
			PluginDirs     []string `toml:"plugin_dirs"`
			DefaultNetwork *string  `toml:"cni_default_network"`
		} `toml:"network"`
	} `toml:"crio"`
}

func isCRIOConfig(root rootfs.Root, path string) bool {
	var file crioFile
	return readTOML(root, path, &file) == nil && file.CRIO != nil
}

// readCRIO reads the main file, then every drop-in by name, later ones winning.
func readCRIO(q Query, rt Runtime) (Runtime, error) {
	rt.Name, rt.Socket = CRIO, crioSocket
	paths := q.Root.Glob(crioDropIns + "/*")
	if main := firstExisting(q.Root, q.Config, crioConfig); main != "" {
		paths = append([]string{main}, paths...)
	}
	for _, path := range paths {
		rt.Config = paths[0]
		var file crioFile
		if err := readTOML(q.Root, path, &file); err != nil {
			return rt, err
		}
		rt.applyCRIO(file)
	}
	return rt, nil
}

func (r *Runtime) applyCRIO(file crioFile) {
	if file.CRIO == nil {
		return
	}
	network := file.CRIO.Network
	r.Socket = cmp.Or(file.CRIO.API.Listen, r.Socket)
	r.ConfDir = filepath.Clean(cmp.Or(network.NetworkDir, r.ConfDir))
	if len(network.PluginDirs) > 0 {
		r.BinDirs = network.PluginDirs
	}
	override(&r.DefaultNetwork, network.DefaultNetwork)
}
