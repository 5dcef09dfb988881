package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cni-backstop/backstop/pkg/install"
	"github.com/cni-backstop/backstop/pkg/internal/ctl/runtimeconf"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
)

const loopback = "loopback"

var binaryMissing = check{
	code: "binary-missing", severity: Error,
	summary: "A conf names a plugin that is not installed",
	find: func(f *facts) (findings []Finding) {
		for _, b := range f.binaries {
			if errors.Is(b.findErr, provider.ErrAbsent) && (b.name != loopback || !f.Runtime.NeedsLoopback()) {
				findings = append(findings, f.missingBinary(b))
			}
		}
		return findings
	},
}

func (f *facts) missingBinary(b *binary) Finding {
	finding := Finding{Evidence: []string{fmt.Sprintf("%s: %v", b.source, b.findErr)}}
	other, err := provider.FindBinary(b.name, slices.Concat(runtimeconf.KnownBinDirs(), f.Runtime.BinDirs))
	switch {
	case b.name == settings.PluginType:
		finding.Remedy, finding.repair, finding.cured = "Run 'backstopctl doctor --fix', or 'backstopctl install'.", f.restore, true
	case err == nil:
		finding.Evidence = append(finding.Evidence, "it is at "+other.Path+", in a folder that is not searched")
		finding.Remedy = "Set its installer to write to " + b.dirs[0] + ", or copy it there. Backstop can also search more folders: 'backstopctl install --extra-bin-dirs'."
	case f.inPath:
		finding.Remedy = "Install it in " + b.dirs[0] + ". If its provider was removed, remove the conf too."
	default:
		finding.Remedy = "Install it in " + b.dirs[0] + ". Until then pods can neither start nor be deleted: 'backstopctl install' frees them."
	}
	return finding
}

var binaryUnusable = check{
	code: "binary-unusable", severity: Error,
	summary: "A plugin is there but cannot run",
	remedy:  "Install it again, for this architecture and with mode 0755, on a file system that is not mounted noexec.",
	find: func(f *facts) (findings []Finding) {
		for _, b := range f.binaries {
			if b.runErr != nil {
				findings = append(findings, foundf("%s needs %s: %v", b.source, b.path, b.runErr)...)
			} else if b.findErr != nil && !errors.Is(b.findErr, provider.ErrAbsent) {
				findings = append(findings, foundf("%s: %v", b.source, b.findErr)...)
			} else {
				continue
			}
			if last := &findings[len(findings)-1]; b.name == settings.PluginType && b.findErr != nil {
				last.repair, last.cured = f.restore, true
			}
		}
		return findings
	},
}

var binaryVersion = check{
	code: "binary-version", severity: Error,
	summary: "A plugin lacks the spec version that its conf asks for",
	remedy:  `Upgrade the plugin, or set the conf's "cniVersion" to one that it supports.`,
	find: func(f *facts) (findings []Finding) {
		for _, b := range f.binaries {
			if want := cmp.Or(b.list.Version, "0.1.0"); b.versions != nil && !slices.Contains(b.versions, want) {
				findings = append(findings, foundf("%s asks for %s, but %s supports %s", b.source, want, b.path, strings.Join(b.versions, ", "))...)
			}
		}
		return findings
	},
}

var loopbackMissing = check{
	code: "loopback-missing", severity: Error, cured: true,
	summary: "There is no loopback plugin, which the runtime calls for every pod",
	remedy:  "Run 'backstopctl install', which adds one, or install the reference CNI plugins.",
	find: func(f *facts) []Finding {
		_, err := provider.FindBinary(loopback, f.BinDirs)
		if !f.Runtime.NeedsLoopback() || !errors.Is(err, provider.ErrAbsent) {
			return nil
		}
		findings := found(err.Error())
		if _, err := provider.Inspect(f.Plugin); err == nil {
			findings[0].repair = f.restore
		}
		return findings
	},
}

func (f *facts) restore() (done []string, err error) {
	layout, err := install.Locate(f.hints)
	if err != nil {
		return nil, err
	}
	result, err := install.Restore(layout)
	if err != nil {
		return nil, err
	}
	for _, change := range result.Changes {
		done = append(done, string(change.Action)+"d "+change.Path)
	}
	return done, nil
}
