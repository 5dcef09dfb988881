package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/cni-backstop/backstop/pkg/install"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/ctl/handover"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
	"github.com/cni-backstop/backstop/pkg/node"
)

// snapshot is the node at one moment. Nothing changes it once it is published.
type snapshot struct {
	taken     time.Time
	layout    *install.Layout
	installed bool
	// missing lists Backstop's own files that are gone and were not put back.
	missing []string
	// addError is the error of the provider's latest failed ADD, if the log still has it.
	addError string

	// status is nil if Backstop is not installed, or if err says why. Otherwise config and node are set too.
	status *node.Status
	config *settings.Settings
	node   *node.Node
	err    error
}

func takeSnapshot(layout *install.Layout) *snapshot {
	s := &snapshot{taken: time.Now(), layout: layout}
	s.err = s.read()
	s.installed = s.config != nil || !safefile.IsAbsent(s.err)
	return s
}

func (s *snapshot) read() error {
	list, err := conflist.Load(s.layout.Conflist)
	if err != nil {
		return err
	}
	if s.config, err = settings.FromList(list); err != nil {
		return fmt.Errorf("%s: %w", s.layout.Conflist, err)
	}
	if s.node, err = node.Open(s.layout.Conflist, s.layout.BinDirs); err != nil {
		return err
	}
	s.status, err = s.node.Status()
	return err
}

// watchedPaths are those that the snapshot depends on.
func (s *snapshot) watchedPaths() []string {
	paths := append([]string{s.layout.RuntimeConfDir, s.layout.ConfDir, s.layout.StateDir}, s.layout.BinDirs...)
	if s.config != nil {
		paths = append(append(paths, s.config.ConfDir, s.config.ReadyFile), s.config.BinDirs...)
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

func (s *snapshot) isComplete() bool {
	return s.status != nil && s.status.Provider.State == node.ProviderComplete
}

var reasons = map[string]string{
	node.ProviderMissing:    "ProviderMissing",
	node.ProviderIncomplete: "ProviderIncomplete",
	node.ProviderBroken:     "ProviderBroken",
	node.ProviderLoop:       "ProviderLoop",
}

func (s *snapshot) report() report {
	switch {
	case !s.installed:
		return report{reason: "BackstopNotInstalled", message: "Backstop is not installed: there is no " + s.layout.Conflist}
	case len(s.missing) > 0:
		return report{
			status: corev1.ConditionUnknown, reason: "BackstopFilesMissing",
			message: "the agent could not keep in place " + strings.Join(s.missing, ", "),
		}
	case s.status == nil:
		return report{status: corev1.ConditionUnknown, reason: "BackstopUnreadable", message: s.err.Error()}
	}
	p := s.status.Provider
	switch {
	case p.State != node.ProviderComplete:
		return report{status: corev1.ConditionFalse, reason: reasons[p.State], message: p.Reason, unschedulable: true}
	case p.LastAddFailed:
		// No taint: only a new pod can show that the provider is back.
		return report{
			status: corev1.ConditionFalse, reason: "ProviderFailing",
			message: fmt.Sprintf("the latest ADD of provider %q failed: %s", p.Network, cmp.Or(s.addError, "see `backstopctl log`")),
		}
	default:
		return report{status: corev1.ConditionTrue, reason: "ProviderComplete", message: fmt.Sprintf("provider %q is complete", p.Network)}
	}
}

// obstacle says why no pod should be sent to the provider now, if there is a reason.
func (s *snapshot) obstacle() string {
	if r := s.report(); r.status != corev1.ConditionTrue {
		return r.message
	}
	return ""
}

// attachments returns the pods' sandboxes. Those on the bridge are stranded,
// and with all also those on a provider other than today's.
func (s *snapshot) attachments(all bool) []handover.Attachment {
	const podInterface = "eth0" // Any other belongs to a secondary network.
	if s.status == nil {
		return nil
	}
	var list []handover.Attachment
	for _, a := range s.status.Attachments {
		if a.Pod != "" && a.IfName == podInterface && a.State != "intent" {
			list = append(list, handover.Attachment{
				ContainerID: a.ContainerID, Pod: a.Pod, UID: a.PodUID, Network: a.Network,
				Stranded: a.Via == node.ViaFallback || all && !isOn(a, s.status.Provider),
			})
		}
	}
	return list
}

// isOn compares only the first plugin: a provider that gains a portmap is still the same.
func isOn(a node.Attachment, p node.Provider) bool {
	first := func(plugins []string) []string { return plugins[:min(1, len(plugins))] }
	return a.Network == p.Network && slices.Equal(first(a.Plugins), first(p.Plugins))
}

func (s *snapshot) hasPodsOnBridge() bool {
	return slices.ContainsFunc(s.attachments(false), func(a handover.Attachment) bool { return a.Stranded })
}

func (s *snapshot) hasIdleBridge() bool {
	onBridge := func(a node.Attachment) bool { return a.Via == node.ViaFallback }
	return s.isComplete() && s.status.Fallback.Bridge != "" && !slices.ContainsFunc(s.status.Attachments, onBridge)
}
