package install

import (
	"fmt"
	"path/filepath"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
)

// refuseUnsafe finds the layouts in which Backstop's conf would break the node.
func (in *installer) refuseUnsafe() error {
	rt := in.Runtime
	if rt.ConfTemplate != "" {
		return fmt.Errorf("containerd renders its conf from conf_template = %[1]q, and stops doing so once any other conf loads. "+
			"Put Backstop inside the template:\nbackstopctl config wrap %[1]s > %[1]s.backstop\nbackstopctl install --binaries-only\n"+
			"Then set this in %[2]s, remove %[3]s, and restart containerd:\n%[4]s\nconf_template = %[5]q",
			rt.ConfTemplate, rt.Config, filepath.Join(rt.ConfDir, "10-containerd-net.conflist"), rt.Section(), rt.ConfTemplate+".backstop")
	}
	if in.missesPlugin() && in.Root == "" && in.Root.Exists(rt.Socket) {
		return fmt.Errorf("%s looks for plugins in %q (see %s), so no pod could start with Backstop in %s: leave out --bin-dir",
			rt.Name, rt.BinDirs, rt.Config, filepath.Dir(in.Plugin))
	}
	if in.IsPrivate() {
		return nil
	}
	if rt.Name == CRIO {
		return fmt.Errorf("the shared layout is unsafe with CRI-O, which at start-up frees the addresses of every network but its default.\n%s", in.PrivateRemedy())
	}
	if conf := in.MultusConf(); conf != "" {
		return fmt.Errorf("the shared layout is unsafe with Multus (%s), which would adopt Backstop's conf and call it in a loop.\n%s", conf, in.PrivateRemedy())
	}
	return nil
}

func (in *installer) runtimeReadsConf() bool {
	return in.Root.Same(in.Runtime.ConfDir, in.RuntimeConfDir())
}

// missesPlugin reports whether the runtime is set to load the conf, but not to find the binary.
func (in *installer) missesPlugin() bool {
	return in.Runtime.Config != "" && in.runtimeReadsConf() && !in.RuntimeSearches(filepath.Dir(in.Plugin))
}

// warn notes what would keep the runtime from calling Backstop, or only Backstop.
func (in *installer) warn(p *plan) {
	rt := in.Runtime
	if !in.runtimeReadsConf() && in.opts.NodeConfDir == "" && (rt.Name != "" || in.IsPrivate()) {
		p.note("The runtime reads %s. To put Backstop in its path, %s", rt.ConfDir, in.PointRuntimeAt(in.RuntimeConfDir()))
	}
	if in.missesPlugin() {
		p.note("%s looks for plugins in %q: add %s to them in %s.", rt.Name, rt.BinDirs, filepath.Dir(in.Plugin), rt.Config)
	}
	for _, path := range in.Root.Glob(filepath.Join(in.RuntimeConfDir(), "*")) {
		if conflist.HasConfExtension(path) && path < in.Conflist {
			p.note("%s sorts before Backstop's conf, so the runtime uses it instead. Rename or remove it.", path)
		}
	}
	if in.IsPrivate() {
		return
	}
	if conf := in.FindType(in.Config.ConfDir, "cilium-cni"); conf != "" {
		p.note("Cilium (%s) renames every other conf unless cni.exclusive is false. %s", conf, in.PrivateRemedy())
	}
	if rt.MaxConfNum != 1 {
		p.note("max_conf_num is %d in %s, so containerd would attach each pod to the provider twice. Set it to 1.", rt.MaxConfNum, rt.Config)
	}
}
