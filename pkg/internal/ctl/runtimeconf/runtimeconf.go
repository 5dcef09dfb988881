// Package runtimeconf learns where a container runtime looks for CNI files: from
// the running daemon, and from the files that it would start with.
package runtimeconf

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/rootfs"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// The runtimes whose settings are understood.
const (
	Containerd = "containerd"
	CRIO       = "cri-o"
	CRIDockerd = "cri-dockerd"
)

// The folders that every runtime reads unless told otherwise.
const (
	StandardConfDir = "/etc/cni/net.d"
	StandardBinDir  = "/opt/cni/bin"
)

// Settings is what a runtime is told about CNI. Its paths are the node's.
type Settings struct {
	ConfDir string
	BinDirs []string

	// containerd only.
	ConfTemplate     string
	MaxConfNum       int // 0 means all
	InternalLoopback bool

	// CRI-O only.
	DefaultNetwork string
}

// Habits is how a runtime treats its confs.
type Habits struct {
	// SkipsUnusable: it takes the first conf that parses and whose plugins answer VERSION.
	SkipsUnusable bool
	// DeletesFromCache: DEL uses the conf in the cache entry, not the loaded one.
	DeletesFromCache bool
	// CollectsOthers: at start-up it frees the addresses of every network but its default.
	CollectsOthers bool
	// KeepsLastConf: with no usable conf left, it goes on with the one that it had.
	KeepsLastConf bool
	// WaitsForRanges: it serves no pod from a conf that declares ipRanges until it has a pod CIDR.
	WaitsForRanges bool
	OwnLoopback    bool
	// Reload is how long it may take to notice a change in its conf folder.
	Reload time.Duration
}

// kind is one runtime. Where the evidence is equal, the earlier one is taken.
type kind struct {
	name   string
	habits Habits
	// read fills in r from the files, and ask from the daemon.
	read func(r *Runtime, q Query) error
	ask  func(r *Runtime) (*Settings, error)
}

var kinds = []kind{
	{CRIO, Habits{SkipsUnusable: true, DeletesFromCache: true, CollectsOthers: true, OwnLoopback: true, Reload: time.Second}, readCRIO, askCRIO},
	{CRIDockerd, Habits{SkipsUnusable: true, KeepsLastConf: true, WaitsForRanges: true, Reload: 6 * time.Second}, readDocker, askDocker},
	{Containerd, Habits{Reload: time.Second}, readContainerd, askContainerd},
}

// Runtime is a node's container runtime.
type Runtime struct {
	Name   string // empty when no runtime was found
	Distro string
	Config string // the main configuration file, empty when there is none
	Socket string
	Habits

	// Settings are the daemon's if it was Asked, and else the files'.
	Settings
	Asked bool
	// AskErr says why a daemon that is there gave no settings.
	AskErr error
	// Next is what the files say, and so what holds after a restart.
	Next Settings
	// OthersNetwork is CRI-O's default network as it would be without Backstop's drop-ins.
	OthersNetwork string
	// CacheDir is cri-dockerd's, which a flag can move.
	CacheDir string
	// HandlerConfDirs are the folders of containerd's runtime handlers that have their own.
	HandlerConfDirs []string

	root   rootfs.Root
	distro distro
	daemon process
	// setBy is the file whose word on the conf folder counts. dropIns matches
	// the files that may add to the main one, key by key.
	setBy, dropIns string
	// overrides names the flags that outrank the files.
	overrides []string

	// table is the header under which setBy has containerd's CNI keys, if it has any.
	table         string
	configVersion int
	servesNoCRI   bool
}

// Query holds what the operator has said. Every field is optional.
type Query struct {
	Root    rootfs.Root
	Distro  string
	Runtime string
	Config  string
}

// Detect finds the node's runtime and its settings. A node with none gets its
// distribution's folders. With an error, which is about the files, it still
// returns what it has learnt, over the defaults.
func Detect(q Query) (Runtime, error) {
	d, err := chooseDistro(q.Root, q.Distro)
	if err != nil {
		return Runtime{}, err
	}
	if q.Config != "" && !q.Root.Exists(q.Config) {
		return Runtime{}, fmt.Errorf("the runtime's configuration %s does not exist", q.Config)
	}
	if q.Runtime == "" && q.Config != "" {
		if q.Runtime = Containerd; isCRIOConfig(q.Root, q.Config) {
			q.Runtime = CRIO
		}
	}
	if q.Runtime != "" && !slices.ContainsFunc(kinds, func(k kind) bool { return k.name == q.Runtime }) {
		return Runtime{}, errors.New("unknown runtime " + q.Runtime)
	}
	defaults := Runtime{Distro: d.name, root: q.Root, distro: d}
	defaults.Settings = Settings{ConfDir: d.confDir, BinDirs: []string{d.binDir}, MaxConfNum: 1}
	r, k, err := likeliest(q, defaults)
	r.Next = r.tidy(r.Settings)
	if r.Settings = r.Next; k.ask == nil || !r.daemon.runs {
		return r, err
	}
	var running *Settings
	if running, r.AskErr = k.ask(&r); running != nil {
		r.Settings, r.Asked = r.tidy(*running), true
	}
	if r.Asked && r.Config == "" && r.daemon.args == nil {
		r.Next = r.Settings // Its files are out of sight, which does not make them empty.
	}
	return r, err
}

func likeliest(q Query, defaults Runtime) (best Runtime, of kind, err error) {
	best = defaults
	most, endpoint := 0, kubeletEndpoint(q.Root)
	for _, k := range kinds {
		if q.Runtime != "" && q.Runtime != k.name {
			continue
		}
		r := defaults
		r.Name, r.Habits = k.name, k.habits
		readErr := k.read(&r, q)
		if evidence := r.evidence(endpoint); evidence > most || q.Runtime != "" {
			best, of, err, most = r, k, readErr, evidence
		}
	}
	return best, of, err
}

// evidence ranks the signs that r serves the node's pods. Images such as
// minikube's have the files of all three, and Docker runs a containerd.
func (r *Runtime) evidence(kubeletEndpoint string) int {
	const (
		none = iota
		configured
		configuredContainerd
		hasSocket
		runs
		servesKubelet
	)
	switch {
	case kubeletEndpoint != "" && r.root.Same(kubeletEndpoint, r.Socket):
		return servesKubelet
	case r.servesNoCRI:
		return none
	case r.daemon.runs:
		return runs
	case r.root.Exists(r.Socket) && r.Name != CRIDockerd: // systemd holds its socket open while it is stopped.
		return hasSocket
	case r.Config != "" && r.Name == Containerd:
		return configuredContainerd
	case r.Config != "":
		return configured
	}
	return none
}

var endpointSetting = regexp.MustCompile(`(?m)^[^#\n]*(?:--container-runtime-endpoint[= ]|containerRuntimeEndpoint:\s*)"?(?:unix://)?(/[^\s"']+)`)

// kubeletEndpoint returns the socket that kubeadm has given the kubelet, or "".
func kubeletEndpoint(root rootfs.Root) string {
	for _, name := range []string{"kubeadm-flags.env", "instance-config.yaml", "config.yaml"} {
		data, _ := safefile.Read(root.Path("/var/lib/kubelet/" + name)) // Without it there are other signs.
		if match := endpointSetting.FindSubmatch(data); match != nil {
			return string(match[1])
		}
	}
	return ""
}

// tidy undoes MicroK8s's naming of folders by the snap's revision, which the next refresh leaves behind.
func (r *Runtime) tidy(s Settings) Settings {
	if r.distro.confDir != StandardConfDir && r.root.Same(s.ConfDir, r.distro.confDir) {
		s.ConfDir = r.distro.confDir
	}
	return s
}

// NeedsLoopback reports whether the runtime may call a "loopback" plugin for every pod.
func (r Runtime) NeedsLoopback() bool {
	return !r.OwnLoopback && (!r.InternalLoopback || !r.Next.InternalLoopback)
}

// Source says where Settings came from.
func (r Runtime) Source() string {
	switch {
	case r.Asked:
		return "the running " + r.Name
	case r.Config != "":
		return r.Config
	}
	return "the defaults"
}

func firstExisting(root rootfs.Root, paths ...string) string {
	if i := slices.IndexFunc(paths, func(p string) bool { return p != "" && root.Exists(p) }); i >= 0 {
		return paths[i]
	}
	return ""
}

func override[T any](value, with *T) {
	if with != nil {
		*value = *with
	}
}
