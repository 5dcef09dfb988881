// Package runtimeconf learns from a container runtime's own configuration where
// it looks for CNI files.
package runtimeconf

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/rootfs"
)

// The runtimes whose configuration is understood.
const (
	Containerd = "containerd"
	CRIO       = "cri-o"
)

// The folders that every runtime reads unless told otherwise.
const (
	StandardConfDir = "/etc/cni/net.d"
	StandardBinDir  = "/opt/cni/bin"
)

// Runtime is what a runtime's configuration says about CNI. Its paths are the node's.
type Runtime struct {
	Name    string // empty when no runtime was found
	Distro  string
	Config  string // the main configuration file, empty when there is none
	Socket  string
	ConfDir string
	BinDirs []string

	// containerd only.
	ConfigVersion    int
	ConfTemplate     string
	MaxConfNum       int // 0 means all
	InternalLoopback bool
	criDisabled      bool

	// CRI-O only.
	DefaultNetwork string
}

// Query holds what the operator has said. Every field is optional.
type Query struct {
	Root    rootfs.Root
	Distro  string
	Runtime string
	Config  string
}

// Detect finds the node's runtime and reads its configuration. A node with
// none gets its distribution's folders. With an error it still returns what
// it has learnt, over the defaults.
func Detect(q Query) (Runtime, error) {
	d, err := chooseDistro(q.Root, q.Distro)
	if err != nil {
		return Runtime{}, err
	}
	if q.Config != "" && !q.Root.Exists(q.Config) {
		return Runtime{}, fmt.Errorf("the runtime's configuration %s does not exist", q.Config)
	}
	rt := Runtime{Distro: d.name, ConfDir: d.confDir, BinDirs: []string{d.binDir}, MaxConfNum: 1}
	switch q.Runtime {
	case Containerd:
		return readContainerd(q, d, rt)
	case CRIO:
		return readCRIO(q, rt)
	case "":
		return detectRuntime(q, d, rt)
	}
	return Runtime{}, errors.New("unknown runtime " + q.Runtime)
}

// detectRuntime prefers a runtime that is running to one that is only
// configured, and containerd to CRI-O unless it merely serves Docker.
func detectRuntime(q Query, d distro, defaults Runtime) (Runtime, error) {
	if q.Config != "" && isCRIOConfig(q.Root, q.Config) {
		return readCRIO(q, defaults)
	}
	containerd, containerdErr := readContainerd(q, d, defaults)
	if q.Config != "" {
		return containerd, containerdErr
	}
	crio, crioErr := readCRIO(q, defaults)
	switch {
	case q.Root.Exists(crio.Socket):
		return crio, crioErr
	case !containerd.criDisabled && (containerd.Config != "" || q.Root.Exists(containerd.Socket)):
		return containerd, containerdErr
	case crio.Config != "":
		return crio, crioErr
	}
	return defaults, nil
}

// NeedsLoopback reports whether the runtime may call a "loopback" plugin for every pod.
func (r Runtime) NeedsLoopback() bool { return r.Name != CRIO && !r.InternalLoopback }

// ConfDirSetting returns the file, and the text for it, that make the runtime read dir.
func (r Runtime) ConfDirSetting(dir string) (file, text string) {
	if r.Name == CRIO {
		return crioDropIns + "/20-backstop.conf", fmt.Sprintf("[crio.network]\nnetwork_dir = %q", dir)
	}
	file = r.Config
	if d, _ := findDistro(r.Distro); d.template != "" {
		file = d.template
	} else if file == "" {
		file = containerdConfig
	}
	return file, fmt.Sprintf("%s\nconf_dir = %q", r.Section(), dir)
}

func firstExisting(root rootfs.Root, paths ...string) string {
	if i := slices.IndexFunc(paths, func(p string) bool { return p != "" && root.Exists(p) }); i >= 0 {
		return paths[i]
	}
	return ""
}
