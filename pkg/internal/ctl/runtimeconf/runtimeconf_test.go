package runtimeconf

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/rootfs"
)

const (
	v2 = "version = 2\n[plugins.\"io.containerd.grpc.v1.cri\".cni]\n"
	v3 = "version = 3\n[plugins.'io.containerd.cri.v1.runtime'.cni]\n"
)

type files = map[string]string

func image(t *testing.T, content files) rootfs.Root {
	t.Helper()
	dir := t.TempDir()
	for path, text := range content {
		path = filepath.Join(dir, path)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if target, isLink := strings.CutPrefix(text, "-> "); err == nil && isLink {
			err = os.Symlink(target, path)
		} else if err == nil {
			err = os.WriteFile(path, []byte(text), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return rootfs.Root(dir)
}

func TestDetect(t *testing.T) {
	const standard = " /etc/cni/net.d [/opt/cni/bin]"
	k3sConfig := k3sDir + "/agent/etc/containerd/config.toml"
	for name, test := range map[string]struct {
		query Query
		files files
		want  string
	}{
		"nothing":   {want: standard},
		"version 1": {files: files{containerdConfig: "[plugins.cri.cni]\nconf_dir = '/c/'"}, want: "containerd /c [/opt/cni/bin]"},
		"version 2": {files: files{containerdConfig: v2 + "bin_dir = '/b'"}, want: "containerd /etc/cni/net.d [/b]"},
		"version 3": {files: files{containerdConfig: v3 + "bin_dir = ''\nbin_dirs = ['/a', '/b']"}, want: "containerd /etc/cni/net.d [/a /b]"},
		"BOM, CRLF": {files: files{containerdConfig: "\ufeff" + v2 + "conf_dir = '/c'\r\n"}, want: "containerd /c [/opt/cni/bin]"},
		"section of another version": {
			files: files{containerdConfig: "version = 2\n[plugins.cri.cni]\nconf_dir = '/c'"}, want: "containerd" + standard,
		},
		"imports in a cycle": {files: files{
			containerdConfig:           "imports = ['d/*.toml']\n" + v2 + "conf_dir = '/main'",
			"/etc/containerd/d/a.toml": "imports = ['../config.toml']\n" + v2 + "conf_dir = '/a'",
			"/etc/containerd/d/b.toml": v2 + "conf_dir = '/b'",
		}, want: "containerd /b [/opt/cni/bin]"},
		"no default imports": {
			files: files{containerdConfig: v3, "/etc/containerd/conf.d/x.toml": v3 + "conf_dir = '/x'"}, want: "containerd" + standard,
		},
		"on 1.x an import replaces the section": {files: files{
			containerdConfig:         "imports = ['a.toml']\n" + v2 + "bin_dir = '/b'",
			"/etc/containerd/a.toml": "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.registry]",
		}, want: "containerd" + standard},
		"on 2 it is merged": {files: files{
			containerdConfig: "imports = ['a.toml']\n" + v3 + "bin_dir = '/b'", "/etc/containerd/a.toml": v2 + "conf_dir = '/a'",
		}, want: "containerd /a [/b]"},
		"the new name in an old file": {
			files: files{containerdConfig: strings.Replace(v3, "3", "2", 1) + "bin_dir = '/b'"}, want: "containerd /etc/cni/net.d [/b]",
		},
		"Flatcar": {files: files{vendorConfig: v2 + "bin_dir = '/b'"}, want: "containerd /etc/cni/net.d [/b]"},
		"cri-dockerd's unit": {files: files{
			"/lib/systemd/system/cri-docker.service":          "ExecStart=/usr/bin/cri-dockerd --cni-conf-dir=/old",
			"/etc/systemd/system/cri-docker.service.d/1.conf": "ExecStart=\nExecStart=/usr/bin/cri-dockerd \\\n --cni-conf-dir /c --cni-bin-dir=/a,/b",
		}, want: "cri-dockerd /c [/a /b]"},
		"the one that the kubelet calls": {files: files{
			containerdConfig: v2, crioSocket: "", "/var/lib/kubelet/config.yaml": "containerRuntimeEndpoint: unix://" + dockerSocket,
		}, want: "cri-dockerd" + standard},
		"CRI-O drop-ins": {files: files{
			crioConfig:          "[crio.network]\nnetwork_dir = '/main'\nplugin_dirs = ['/p']",
			crioDropIns + "/10": "[crio.network]\nnetwork_dir = '/ten/'",
		}, want: "cri-o /ten [/p]"},
		"CRI-O beside Docker's containerd": {files: files{containerdConfig: `disabled_plugins = ["cri"]`, containerdSocket: "", crioConfig: ""}, want: "cri-o" + standard},
		"the one that runs":                {files: files{containerdConfig: v2, crioSocket: ""}, want: "cri-o" + standard},
		"the one that is named":            {query: Query{Runtime: Containerd}, files: files{crioSocket: ""}, want: "containerd" + standard},
		"a named file":                     {query: Query{Config: "/x"}, files: files{"/x": "[crio.network]\nnetwork_dir = '/c'"}, want: "cri-o /c [/opt/cni/bin]"},

		"kubeadm":  {query: Query{Distro: "kubeadm"}, want: standard},
		"minikube": {query: Query{Distro: "minikube"}, want: standard},
		"gke":      {query: Query{Distro: "gke"}, want: " /etc/cni/net.d [/home/kubernetes/bin]"},
		"kops":     {query: Query{Distro: "kops"}, files: files{containerdConfig: v3 + "conf_dir = '/k'"}, want: "containerd /k [/opt/cni/bin]"},
		"k0s":      {query: Query{Distro: "k0s"}, files: files{containerdConfig: v2 + "conf_dir = '/other'"}, want: standard},
		"rke2":     {files: files{rke2Dir + "/agent/etc/containerd/config.toml": v2}, want: "containerd" + standard},
		"k3s before its first start": {
			query: Query{Distro: "k3s"}, want: " /var/lib/rancher/k3s/agent/etc/cni/net.d [/var/lib/rancher/k3s/data/cni]",
		},
		"k3s without flannel": {files: files{k3sConfig: v3}, want: "containerd" + standard},
		"k3s removed":         {files: files{k3sConfig: v3 + "conf_dir = '/k'", containerdSocket: ""}, want: "containerd" + standard},
		"microk8s": {files: files{
			microK8sDir + "/current":                      "-> 42",
			microK8sDir + "/42/args/cni-network/cni.yaml": "",
			microK8sDir + "/42/args/containerd.toml":      v2 + "conf_dir = '/var/snap/microk8s/42/args/cni-network'\nbin_dir = '/b'",
		}, want: "containerd /var/snap/microk8s/current/args/cni-network [/b]"},
	} {
		t.Run(name, func(t *testing.T) {
			test.query.Root = image(t, test.files)
			rt, err := Detect(test.query)
			if got := fmt.Sprint(rt.Name, " ", rt.ConfDir, " ", rt.BinDirs); err != nil || got != test.want {
				t.Errorf("got %q, %v; want %q", got, err, test.want)
			}
		})
	}
}

func TestBrokenConfigurationKeepsTheDefaults(t *testing.T) {
	rt, err := Detect(Query{Root: image(t, files{containerdConfig: v2 + "max_conf_num = 'two'"})})
	if err == nil || !strings.Contains(err.Error(), "config.toml:3:") || rt.ConfDir != StandardConfDir {
		t.Errorf("got %q, %v; want the standard folder, and an error at line 3", rt.ConfDir, err)
	}
}

func TestErrorsNameTheKeyAndNoGoType(t *testing.T) {
	for text, want := range map[string]string{
		v2 + `bin_dir = ["/a", "/b"]`: "bin_dir has the wrong type: give a string",
		v3 + `bin_dirs = "/a"`:        "bin_dirs has the wrong type: give a list of strings",
		v3 + "bin_dirs = [\n1]":       "bin_dirs has the wrong type",
		v2 + `max_conf_num = "2"`:     "max_conf_num has the wrong type: give a whole number",
		`plugins = 1`:                 "plugins has the wrong type",
		"[version]":                   "[version] has the wrong type",
		"version = 2\nversion = 3":    "already defined",
	} {
		_, err := Detect(Query{Root: image(t, files{containerdConfig: text})})
		if err == nil || !strings.Contains(err.Error(), want) || regexp.MustCompile(`struct|runtimeconf|\[\]|toml: `).MatchString(err.Error()) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
