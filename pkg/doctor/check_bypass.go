package doctor

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/layout"
	"github.com/cni-backstop/backstop/pkg/internal/ctl/runtimeconf"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
)

var backstopRenamed = check{
	code: "backstop-renamed", severity: Error,
	summary: "Another installer has renamed Backstop's conf",
	find: func(f *facts) []Finding {
		for suffix, who := range map[string]string{layout.CiliumSuffix: "Cilium's exclusive mode", ".old": "Multus"} {
			if path := filepath.Join(f.runtimeDir, settings.FileName+suffix); !f.Installed && f.Root.Exists(path) {
				return withRemedy(foundf("%s renamed it to %s, so the runtime bypasses Backstop", who, path), f.PrivateRemedy())
			}
		}
		return nil
	},
}

var backstopNotRead = check{
	code: "backstop-not-read", severity: Error,
	summary: "The runtime does not read the folder of Backstop's conf",
	find: func(f *facts) []Finding {
		if !f.Installed || f.Root.Same(f.runtimeDir, f.RuntimeConfDir()) {
			return nil
		}
		return withRemedy(foundf("Backstop's conf is %s, but the runtime reads %s", f.Conflist, f.runtimeDir),
			"To put Backstop in its path, "+f.PointRuntimeAt(f.RuntimeConfDir()))
	},
}

var backstopNotFirst = check{
	code: "backstop-not-first", severity: Error,
	summary: "The runtime prefers another conf to Backstop's",
	find: func(f *facts) []Finding {
		own := slices.IndexFunc(f.runtimeConfs, (*conf).isBackstop)
		if own < 0 || len(f.loaded) == 0 || f.loaded[0].isBackstop() {
			return nil
		}
		used, ownPath := f.loaded[0].path, f.runtimeConfs[own].path
		switch {
		case f.Runtime.DefaultNetwork != "":
			return withRemedy(foundf("CRI-O's cni_default_network selects %s, not %s", used, ownPath), "Remove that setting, and restart CRI-O.")
		case used > ownPath:
			return withRemedy(foundf("CRI-O cannot use %s, and takes %s", ownPath, used), "Run 'backstopctl install'.")
		case f.IsPrivate():
			return withRemedy(foundf("%s sorts before %s", used, ownPath), "Move it to "+f.Config.ConfDir+", where Backstop finds it.")
		}
		return withRemedy(foundf("%s sorts before %s", used, ownPath), "Rename it to sort later, or use the private layout. "+f.PrivateRemedy())
	},
}

var entriesAppended = check{
	code: "backstop-entries-appended", severity: Warning,
	summary: "Backstop's conf has more plugins, which it cannot protect",
	find: func(f *facts) []Finding {
		if !f.inPath || f.loaded[0].list == nil || len(f.loaded[0].list.Plugins) == 1 {
			return nil
		}
		own := f.loaded[0]
		remedy := "Have them added to the provider's conf in " + f.Config.ConfDir + " instead."
		if !f.IsPrivate() {
			remedy = "In the private layout their installers edit the provider's conf instead. " + f.PrivateRemedy()
		}
		return withRemedy(foundf("%s lists %s after Backstop: if such a binary goes, pods cannot be deleted",
			own.path, strings.Join(own.list.Types()[1:], ", ")), remedy)
	},
}

var multusLoop = check{
	code: "multus-loop", severity: Error,
	summary: "The provider calls back into Backstop",
	find: func(f *facts) []Finding {
		remedy := f.PrivateRemedy() + "\nThen restart Multus's pod, so that it adopts the real provider."
		switch conf := f.MultusConf(); {
		case !f.Installed:
		case f.provider.State == provider.Loop:
			return withRemedy(foundf("%s wraps or names Backstop's conf, so every ADD is refused", f.provider), remedy)
		case conf != "" && !f.IsPrivate():
			return []Finding{{Severity: Warning, Remedy: remedy, Evidence: []string{
				"Multus (" + conf + ") adopts the first other conf when it restarts, which is now " + f.Conflist,
			}}}
		}
		return nil
	},
}

var maxConfNum = check{
	code: "max-conf-num", severity: Error,
	summary: "containerd loads more confs than Backstop's",
	remedy:  "Set max_conf_num = 1, and restart containerd.",
	find: func(f *facts) []Finding {
		if !f.Installed || f.Runtime.MaxConfNum == 1 {
			return nil
		}
		findings := foundf("max_conf_num is %d in %s: containerd calls further confs itself, unprotected, and attaches pods to the provider twice",
			f.Runtime.MaxConfNum, f.Runtime.Config)
		if f.IsPrivate() && len(f.loaded) == 1 {
			findings[0].Severity = Warning
		}
		return findings
	},
}

var crioShared = check{
	code: "crio-shared-layout", severity: Error,
	summary: "CRI-O sees the provider's conf beside Backstop's",
	find: func(f *facts) []Finding {
		if !f.inPath || f.Runtime.Name != runtimeconf.CRIO || f.IsPrivate() {
			return nil
		}
		return withRemedy(foundf("at start-up CRI-O treats every other network in %s as empty, and frees the addresses of its live pods", f.runtimeDir),
			f.PrivateRemedy())
	},
}

var templateSuppressed = check{
	code: "template-suppressed", severity: Error,
	summary: "Backstop's conf keeps containerd from rendering its conf_template",
	remedy:  "Run 'backstopctl uninstall', and put Backstop inside the template with 'backstopctl config wrap'.",
	find: func(f *facts) []Finding {
		if !f.inPath || f.Runtime.ConfTemplate == "" || filepath.Base(f.Conflist) != settings.FileName {
			return nil
		}
		return foundf("containerd renders %s only while no conf loads, and %s does", f.Runtime.ConfTemplate, f.Conflist)
	},
}
