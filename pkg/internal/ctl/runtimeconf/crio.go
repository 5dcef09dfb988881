package runtimeconf

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/rootfs"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

const (
	crioConfig  = "/etc/crio/crio.conf"
	crioDropIns = "/etc/crio/crio.conf.d"
	crioSocket  = "/var/run/crio/crio.sock"
	crioTable   = "[crio.network]"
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

// readCRIO reads the main file, then every drop-in by name, then the daemon's
// flags, which it will be given again. Later ones win.
func readCRIO(r *Runtime, q Query) error {
	r.Socket, r.daemon = crioSocket, listener(q.Root, crioSocket)
	main, _ := r.daemon.path("CONTAINER_CONFIG", "config", "c")
	dir, given := r.daemon.path("CONTAINER_CONFIG_DIR", "config-dir", "d")
	if !given {
		dir = crioDropIns
	}
	var paths []string
	if main = firstExisting(q.Root, q.Config, cmp.Or(main, crioConfig)); main != "" {
		paths = append(paths, main)
	}
	if dir != "" {
		r.dropIns = filepath.Join(dir, "*.conf")
		_ = fs.WalkDir(os.DirFS(q.Root.Path(dir)), ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				paths = append(paths, filepath.Join(dir, name))
			}
			return nil
		})
	}
	own := r.OwnDropIns()
	for _, path := range paths {
		r.Config = paths[0]
		var file crioFile
		if err := readTOML(q.Root, path, &file); err != nil {
			return err
		}
		if file.CRIO != nil {
			r.Socket = cmp.Or(file.CRIO.API.Listen, r.Socket)
		}
		if file.CRIO != nil && !slices.Contains(own, path) {
			override(&r.OthersNetwork, file.CRIO.Network.DefaultNetwork)
		}
		if file.applyTo(&r.Settings) {
			r.setBy = path
		}
	}
	if !r.daemon.runs && r.Socket != crioSocket {
		r.daemon = listener(q.Root, r.Socket)
	}
	r.applyCRIOFlags()
	return nil
}

// applyTo reports whether the file has a say in which network is loaded.
func (f crioFile) applyTo(s *Settings) bool {
	if f.CRIO == nil {
		return false
	}
	network := f.CRIO.Network
	s.ConfDir = filepath.Clean(cmp.Or(network.NetworkDir, s.ConfDir))
	if len(network.PluginDirs) > 0 {
		s.BinDirs = network.PluginDirs
	}
	override(&s.DefaultNetwork, network.DefaultNetwork)
	return network.NetworkDir != "" || network.DefaultNetwork != nil
}

func (r *Runtime) applyCRIOFlags() {
	if dir, _ := r.daemon.path("CONTAINER_CNI_CONFIG_DIR", "cni-config-dir"); dir != "" {
		r.ConfDir, r.overrides = filepath.Clean(dir), append(r.overrides, "--cni-config-dir")
	}
	if names := r.daemon.flag("CONTAINER_CNI_DEFAULT_NETWORK", "cni-default-network"); names != nil {
		r.DefaultNetwork, r.overrides = names[len(names)-1], append(r.overrides, "--cni-default-network")
		r.OthersNetwork = r.DefaultNetwork
	}
	if dirs := splitCommas(r.daemon.flag("CONTAINER_CNI_PLUGIN_DIR", "cni-plugin-dir")...); len(dirs) > 0 {
		r.BinDirs = dirs
	}
}

// askCRIO gets /config, which CRI-O serves beside CRI. Its CRI says nothing of CNI.
func askCRIO(r *Runtime) (*Settings, error) {
	// Opened here, since only this thread may be in the host's mount namespace.
	conn, err := net.DialTimeout("unix", r.Socket, askTimeout)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	dial := func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	client := http.Client{Timeout: askTimeout, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	reply, err := client.Get("http://crio/config")
	if err != nil {
		return nil, err
	}
	defer func() { _ = reply.Body.Close() }()
	var file crioFile
	data, err := safefile.ReadAll(reply.Body, safefile.MaxSize)
	if err == nil && reply.StatusCode == http.StatusOK {
		err = decodeTOML("CRI-O's /config", data, &file)
	}
	s := &Settings{ConfDir: StandardConfDir, BinDirs: []string{StandardBinDir}, MaxConfNum: 1}
	if err != nil || !file.applyTo(s) {
		return nil, cmp.Or(err, fmt.Errorf("its /config (%s) has no network settings", reply.Status))
	}
	return s, nil
}
