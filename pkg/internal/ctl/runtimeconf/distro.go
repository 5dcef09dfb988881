package runtimeconf

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/rootfs"
)

// distro is where a distribution departs from the standard paths.
type distro struct {
	name    string
	marker  string // a path that only this distribution has
	confDir string
	binDir  string
	config  string // containerd's
	socket  string
	// template is the file to edit where the distribution writes config at
	// each start. Then config is complete: a folder that it leaves out is the
	// standard one, as on k3s with flannel off.
	template string
}

const (
	k3sDir      = "/var/lib/rancher/k3s"
	rke2Dir     = "/var/lib/rancher/rke2"
	microK8sDir = "/var/snap/microk8s"
	k3sSocket   = "/run/k3s/containerd/containerd.sock"
)

var distros = []distro{
	{name: "kubeadm"},
	{name: "kops", marker: "/opt/kops", config: "/etc/containerd/config-kops.toml"},
	{name: "minikube", marker: "/var/lib/minikube"},
	{
		name: "k3s", marker: k3sDir + "/agent", socket: k3sSocket,
		confDir: k3sDir + "/agent/etc/cni/net.d", binDir: k3sDir + "/data/cni",
		config: k3sDir + "/agent/etc/containerd/config.toml", template: k3sDir + "/agent/etc/containerd/config.toml.tmpl",
	},
	{
		name: "rke2", marker: rke2Dir + "/agent", socket: k3sSocket,
		config: rke2Dir + "/agent/etc/containerd/config.toml", template: rke2Dir + "/agent/etc/containerd/config.toml.tmpl",
	},
	{name: "k0s", marker: "/var/lib/k0s", config: "/etc/k0s/containerd.toml", socket: "/run/k0s/containerd.sock"},
	{
		name: "microk8s", marker: microK8sDir + "/current", socket: microK8sDir + "/common/run/containerd.sock",
		confDir: microK8sDir + "/current/args/cni-network", binDir: microK8sDir + "/current/opt/cni/bin",
		config: microK8sDir + "/current/args/containerd.toml", template: microK8sDir + "/current/args/containerd-template.toml",
	},
	{name: "gke", marker: "/home/kubernetes/bin", binDir: "/home/kubernetes/bin"},
}

// Distros lists the names that Query.Distro accepts.
func Distros() []string {
	names := make([]string, len(distros))
	for i, d := range distros {
		names[i] = d.name
	}
	return names
}

// KnownConfDirs lists the conf folders that providers' installers are known to write to.
func KnownConfDirs() []string {
	return known(func(d distro) string { return d.confDir },
		StandardConfDir, "/etc/kubernetes/cni/net.d", "/var/lib/cni/conf", "/var/run/multus/cni/net.d")
}

// KnownBinDirs lists the plugin folders that installers and packages are known to write to.
func KnownBinDirs() []string {
	return known(func(d distro) string { return d.binDir },
		StandardBinDir, "/usr/lib/cni", "/usr/libexec/cni", "/usr/local/lib/cni", "/usr/local/libexec/cni",
		"/var/lib/cni/bin", k3sDir+"/data/current/bin")
}

func known(dirOf func(distro) string, dirs ...string) []string {
	for _, d := range distros {
		if dir := dirOf(d); dir != "" {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func findDistro(name string) (distro, bool) {
	for _, d := range distros {
		if d.name == name {
			return d, true
		}
	}
	return distro{}, false
}

func chooseDistro(root rootfs.Root, name string) (distro, error) {
	d, ok := findDistro(name)
	if name == "" {
		d = detectDistro(root)
	} else if !ok {
		return d, fmt.Errorf("unknown distribution %q: choose from %s", name, strings.Join(Distros(), ", "))
	}
	d.confDir = cmp.Or(d.confDir, StandardConfDir)
	d.binDir = cmp.Or(d.binDir, StandardBinDir)
	d.socket = cmp.Or(d.socket, containerdSocket)
	return d, nil
}

func detectDistro(root rootfs.Root) distro {
	for _, d := range distros {
		// The files of a removed distribution often stay, while another runtime serves the node.
		abandoned := d.socket != "" && !root.Exists(d.socket) && firstExisting(root, containerdSocket, crioSocket) != ""
		if d.marker != "" && root.Exists(d.marker) && !abandoned {
			return d
		}
	}
	return distro{}
}
