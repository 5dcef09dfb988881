package install

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/cni/rtcache"
	"github.com/cni-backstop/backstop/pkg/internal/ctl/layout"
	"github.com/cni-backstop/backstop/pkg/internal/ctl/runtimeconf"
)

// refuseUnsafe finds the layouts in which Backstop's conf would break the node,
// now or when the runtime next starts.
func (in *installer) refuseUnsafe() error {
	rt := in.Runtime
	if rt.CollectsOthers && !in.IsPrivate() {
		return fmt.Errorf("the shared layout is unsafe with CRI-O, which at start-up frees the addresses of every network but its default.\n%s", in.PrivateRemedy())
	}
	if err := in.refuseUnder(rt.Settings); err != nil || !rt.Asked {
		return err
	}
	next := rt.Next
	if in.opts.ConfigureRuntime {
		next.ConfDir, next.DefaultNetwork = in.RuntimeConfDir(), ""
	}
	err := in.refuseUnder(next)
	if err == nil && !in.Reads(next) && in.Reads(rt.Settings) && !in.startsPodsUnder(next) {
		err = fmt.Errorf("it would find no network in %s.\nTo have it go on reading %s:\n%s", next.ConfDir, rt.ConfDir, rt.Point(rt.ConfDir))
	}
	if err != nil {
		return fmt.Errorf("%s runs with other settings than its files give. Restart it, or make them agree. After a restart: %w", rt.Name, err)
	}
	return nil
}

// startsPodsUnder is also true where there is no provider that a restart could lose.
func (in *installer) startsPodsUnder(s runtimeconf.Settings) bool {
	works := func(c layout.Choice) bool { return c.Works }
	return slices.ContainsFunc(in.Chosen(s), works) || s.ConfDir != layout.PrivateDir && !slices.ContainsFunc(in.ChosenWithoutBackstop(), works)
}

func (in *installer) refuseUnder(s runtimeconf.Settings) error {
	rt, binDir := in.Runtime, filepath.Dir(in.Plugin)
	switch {
	case s.ConfTemplate != "":
		return in.templateRefusal(s)
	case in.Reads(s) && !in.Searches(s, binDir) && in.Root == "" && (rt.Runs() || in.Root.Exists(rt.Socket)):
		return fmt.Errorf("%s looks for plugins in %q, so no pod could start with Backstop in %s", rt.Name, s.BinDirs, binDir)
	case s.MaxConfNum == 1 || in.isInPath(): // It is too late, and an upgrade does no more harm.
		return nil
	case !in.IsPrivate():
		return fmt.Errorf("max_conf_num is %d, so containerd would attach each pod to the provider twice. Set it to 1, and restart containerd", s.MaxConfNum)
	case len(slices.DeleteFunc(in.ChosenWithoutBackstop(), func(c layout.Choice) bool { return !c.Works })) > 1:
		return fmt.Errorf("max_conf_num is %d, and Backstop calls only one network of those in %s, so pods would lose an interface", s.MaxConfNum, in.Config.ConfDir)
	}
	return nil
}

func (in *installer) templateRefusal(s runtimeconf.Settings) error {
	wrapped := s.ConfTemplate + ".backstop"
	advice := slices.Concat(
		runtimeconf.Advice{"Run: backstopctl config wrap " + s.ConfTemplate + " > " + wrapped, "Run: backstopctl install --binaries-only"},
		in.Runtime.SetContainerd("conf_template", wrapped),
		// containerd renders when it is told the pod CIDR, which the kubelet does once.
		runtimeconf.Advice{"Run: rm -f " + filepath.Join(s.ConfDir, "10-containerd-net.conflist"), "Restart the kubelet."})
	return fmt.Errorf("containerd renders its conf from conf_template = %q, and stops doing so once any other conf loads. "+
		"Put Backstop inside the template:\n%s", s.ConfTemplate, advice)
}

// planDropIn points the runtime at the private folder, from its next start.
func (in *installer) planDropIn(p *plan) error {
	rt, dir := in.Runtime, in.RuntimeConfDir()
	switch path, setting := rt.DropIn(dir); {
	case !in.IsPrivate():
		return errors.New("the shared layout needs no setting in the runtime: leave out --configure-runtime, or give --runtime-conf-dir")
	case in.willLoad(rt.Next):
		return nil
	case path == "":
		return fmt.Errorf("no drop-in is safe for this runtime. Install without --configure-runtime, and then:\n%s", rt.Point(dir))
	default:
		p.put(path, text([]byte("# Written by backstopctl install, and removed by backstopctl uninstall.\n"+setting)), textMode, nil)
		return nil
	}
}

// willLoad reports whether a runtime with these settings takes the first conf in Backstop's folder.
func (in *installer) willLoad(s runtimeconf.Settings) bool {
	return in.Reads(s) && s.DefaultNetwork == ""
}

// warn notes what would keep the runtime from calling Backstop, or only Backstop.
func (in *installer) warn(p *plan) {
	rt, binDir := in.Runtime, filepath.Dir(in.Plugin)
	in.warnOfRestart(p)
	if rt.Config != "" && in.Reads(rt.Settings) && !in.Searches(rt.Settings, binDir) {
		p.note("%s looks for plugins in %q: add %s to them in %s.", rt.Name, rt.BinDirs, binDir, rt.Config)
	}
	for _, path := range in.Root.Glob(filepath.Join(in.RuntimeConfDir(), "*")) {
		if conflist.HasConfExtension(path) && path < in.ActiveConf() && !slices.Contains(standIns(in.Layout), path) {
			p.note("%s sorts before Backstop's conf, so the runtime may use it instead. Rename or remove it.", path)
		}
	}
	for _, dir := range rt.HandlerConfDirs {
		if !in.Root.Same(dir, in.RuntimeConfDir()) {
			p.note("A runtime handler of containerd's has its own cni_conf_dir, %s. Its pods do not pass through Backstop.", dir)
		}
	}
	if rt.CacheDir != "" && rt.CacheDir != rtcache.DockerDir && rt.CacheDir != rtcache.Dir {
		p.note("%s keeps its cache in %s, where Backstop does not look: pods that already run are not protected.", rt.Name, rt.CacheDir)
	}
	if in.IsPrivate() {
		return
	}
	if conf := in.FindType(in.Config.ConfDir, "cilium-cni"); conf != "" {
		p.note("Cilium (%s) renames every other conf unless cni.exclusive is false. %s", conf, in.PrivateRemedy())
	}
	if rt.MaxConfNum != 1 {
		p.note("max_conf_num is %d, so containerd attaches each pod to the provider twice. Set it to 1.", rt.MaxConfNum)
	}
}

func (in *installer) warnOfRestart(p *plan) {
	rt := in.Runtime
	advice := rt.Point(in.RuntimeConfDir())
	if in.opts.ConfigureRuntime {
		advice = runtimeconf.Advice{rt.Restart()}
	}
	switch {
	case in.opts.NodeConfDir != "" || rt.Name == "" && !in.IsPrivate():
	case !in.Reads(rt.Settings):
		if in.Root == "" {
			advice = append(advice, "Run: backstopctl install"+in.privateFlag()) // For the pods that start until then.
		}
		p.note("The runtime reads %s. To put Backstop in its path:\n%s", rt.ConfDir, advice)
	case !in.Reads(rt.Next) && !in.opts.ConfigureRuntime:
		p.note("After a restart the runtime will read %s, and bypass Backstop. To prevent that:\n%s", rt.Next.ConfDir, advice)
	case rt.Next.DefaultNetwork != "" && !in.opts.ConfigureRuntime:
		p.note("CRI-O's cni_default_network is %q, so it would start no pod once no conf has that name. To clear it:\n%s", rt.Next.DefaultNetwork, advice)
	}
}

// privateFlag is what a later command needs to find this installation.
func (in *installer) privateFlag() string {
	if !in.IsPrivate() || in.RuntimeConfDir() == layout.PrivateDir {
		return ""
	}
	return " --runtime-conf-dir " + in.RuntimeConfDir()
}
