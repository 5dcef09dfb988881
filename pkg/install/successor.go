package install

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/layout"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
)

const (
	// providerCopy stands in a private folder until the runtime is pointed away from it.
	providerCopy = "10-provider-copy.conflist"
	// providerFirst holds a provider that was inline, or does not sort first.
	providerFirst = "00-provider.conflist"
)

// successor is the provider as the runtime will see it without Backstop.
// containerd deletes every pod with the conf that it has loaded at the time.
type successor struct {
	*layout.Layout
	provider *provider.Provider
	// sortsFirst says that the runtime would pick it in the providers' folder.
	sortsFirst bool
}

func findSuccessor(l *layout.Layout) successor {
	c := *l.Config
	c.ConfDir, c.ReadyFile = l.Root.Path(c.ConfDir), ""
	s := successor{Layout: l, provider: provider.Discover(&c, l.BinDirs)}
	if chosen := l.ChosenWithoutBackstop(); len(chosen) > 0 && s.provider.File != "" {
		s.sortsFirst = filepath.Base(chosen[0].Path) == filepath.Base(s.provider.File)
	}
	return s
}

// isRead reports whether the runtime reads a private folder, now or after a restart.
func (s successor) isRead() bool {
	return s.IsPrivate() && (s.Reads(s.Runtime.Settings) || s.Reads(s.Runtime.Next))
}

// serves reports whether the runtime will delete the pod with the provider that attached it.
func (s successor) serves(r *state.Record) bool {
	return s.provider.State == provider.Complete && r.Provider == s.provider.List.Name
}

// objections names the provider's pods that only Backstop can still delete.
func (s successor) objections(pods *pods) []string {
	var stranded []string
	for _, r := range pods.onProvider {
		if !r.Inner && !s.serves(r) { // An inner attachment comes back through its wrapper.
			stranded = append(stranded, podName(r))
		}
	}
	switch {
	case len(stranded) == 0:
		return nil
	case s.provider.State != provider.Complete:
		return []string{fmt.Sprintf("%s could not be deleted without it: %v. Delete them first.", listPods(stranded), s.provider.Err)}
	}
	return []string{listPods(stranded) + " would leak, being on an earlier provider. Run 'backstopctl handover --all' first."}
}

func (s successor) plan(p *plan, pods *pods) {
	if s.provider.List == nil || s.provider.State == provider.Loop {
		return
	}
	var conf bytes.Buffer
	_ = json.Indent(&conf, s.provider.List.JSON(), "", "  ") // It was parsed from JSON.
	conf.WriteByte('\n')
	if s.Config.Delegate != nil || !s.sortsFirst && len(pods.onProvider) > 0 {
		p.put(filepath.Join(s.Config.ConfDir, providerFirst), text(conf.Bytes()), secretMode, nil)
	}
	if s.isRead() || s.IsPrivate() && s.Runtime.Name == "" && len(pods.onProvider) > 0 {
		p.put(filepath.Join(s.RuntimeConfDir(), providerCopy), text(conf.Bytes()), secretMode, nil)
	}
}
