package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/cri"
	"github.com/cni-backstop/backstop/pkg/internal/ctl/runtimeconf"
)

// runtimeView is what the runtime said through CRI.
type runtimeView struct {
	client    *cri.Client
	complaint string
	sandboxes []cri.Sandbox
}

// askRuntime leaves f.cri nil when there is no socket, or no answer.
func (f *facts) askRuntime() {
	if f.Runtime.Socket == "" || !f.Root.Exists(f.Runtime.Socket) {
		return
	}
	if f.Runtime.Name == runtimeconf.CRIDockerd && !f.Runtime.Runs() {
		f.criErr = errors.New("it is not running") // A connection would make systemd start it.
		return
	}
	view := &runtimeView{}
	if view.client, f.criErr = cri.Connect(f.Runtime.Socket); f.criErr != nil {
		return
	}
	if view.complaint, f.criErr = view.client.NetworkComplaint(f.ctx); f.criErr == nil {
		view.sandboxes, f.criErr = view.client.Sandboxes(f.ctx)
	}
	if f.criErr != nil {
		view.client.Close()
		return
	}
	f.cri = view
}

var runtimeUnreachable = check{
	code: "runtime-unreachable", severity: Warning,
	summary: "The runtime does not answer, so the checks that ask it were left out",
	remedy:  "Run as root, and check that the runtime is up with CRI enabled. containerd 2 also stops answering behind a plugin that hangs.",
	find: func(f *facts) []Finding {
		if f.criErr == nil {
			return nil
		}
		return foundf("%s: %v", f.Runtime.Socket, f.criErr)
	},
}

var restartDiffers = check{
	code: "runtime-restart-differs", severity: Warning, cured: true,
	summary: "The runtime runs with other CNI settings than its files give",
	remedy:  "Restart it, or make the files agree with it.",
	find: func(f *facts) []Finding {
		var evidence []string
		now, next := f.Runtime.Settings, f.Runtime.Next
		differs := func(what string, same bool, a, b any) {
			if !same {
				evidence = append(evidence, fmt.Sprintf("%s: %q now, %q after a restart", what, a, b))
			}
		}
		differs("conf folder", f.Root.Same(now.ConfDir, next.ConfDir), now.ConfDir, next.ConfDir)
		differs("plugin folders", slices.EqualFunc(now.BinDirs, next.BinDirs, f.Root.Same), now.BinDirs, next.BinDirs)
		differs("conf_template", now.ConfTemplate == next.ConfTemplate, now.ConfTemplate, next.ConfTemplate)
		differs("max_conf_num", now.MaxConfNum == next.MaxConfNum, strconv.Itoa(now.MaxConfNum), strconv.Itoa(next.MaxConfNum))
		differs("cni_default_network", now.DefaultNetwork == next.DefaultNetwork, now.DefaultNetwork, next.DefaultNetwork)
		if f.RuntimeErr != nil || evidence == nil {
			return nil
		}
		if f.Installed && !f.Disabled && f.Reads(next) && !f.Searches(next, filepath.Dir(f.Plugin)) {
			return []Finding{{Severity: Error, Evidence: append(evidence, "it will not find "+f.Plugin+", and start no pod")}}
		}
		return found(evidence...)
	},
}

var networkNotReady = check{
	code: "network-not-ready", severity: Error, cured: true,
	summary: "The runtime reports its network as not ready, which makes the node NotReady",
	remedy:  "Mend the findings above. If there is none, the runtime missed a change: write the conf again, or restart the runtime.",
	find: func(f *facts) []Finding {
		if f.cri == nil || f.cri.complaint == "" {
			return nil
		}
		return found(f.cri.complaint)
	},
}

var sandboxStuck = check{
	code: "sandbox-stuck", severity: Error,
	summary: "Sandboxes have stopped, but their network has not been torn down",
	remedy:  "Their DEL fails: see the findings above, or the pod's FailedKillPod event. 'backstopctl install' frees them, with no restart.",
	find: func(f *facts) []Finding {
		// Every healthy teardown passes through this state for a moment.
		const settle = 2 * time.Second
		isStuck := func(s cri.Sandbox) bool { return !s.Ready && s.HoldsNetwork }
		if f.cri == nil || !slices.ContainsFunc(f.cri.sandboxes, isStuck) {
			return nil
		}
		time.Sleep(settle)
		now, err := f.cri.client.Sandboxes(f.ctx)
		f.couldNotRead(err)
		var evidence []string
		for _, s := range filter(now, isStuck) {
			if slices.ContainsFunc(f.cri.sandboxes, func(before cri.Sandbox) bool { return before.ID == s.ID && isStuck(before) }) {
				evidence = append(evidence, fmt.Sprintf("%s (sandbox %.12s) still has its network namespace", s.Pod, s.ID))
			}
		}
		if f.inPath {
			return withRemedy(found(evidence...), "Backstop lets them go at the runtime's next DEL after teardown.patience. 'backstopctl log' shows each try.")
		}
		return found(evidence...)
	},
}

// networkPod matches the node agents of the common providers, and kube-proxy.
var networkPod = regexp.MustCompile(`^(rke2-|kube-)?(kube-proxy|calico-node|canal|cilium|flannel|weave-net|kube-router|aws-node|` +
	`azure-cns|antrea-agent|kindnet|ovnkube-node|kube-ovn-cni|multus|a?netd|istio-cni|linkerd-cni)(-|$)`)

var networkPodCrashing = check{
	code: "network-pod-crashing", severity: Error,
	summary: "A pod that the node's network depends on keeps crashing",
	remedy:  "Read its log. This is usually the root cause of the other findings.",
	find: func(f *facts) (findings []Finding) {
		if f.cri == nil {
			return nil
		}
		for _, s := range f.cri.sandboxes {
			if _, name, _ := strings.Cut(s.Pod, "/"); !s.Ready || !networkPod.MatchString(name) {
				continue
			}
			containers, err := f.cri.client.Containers(f.ctx, s.ID)
			f.couldNotRead(err)
			for _, c := range crashLoops(containers) {
				findings = append(findings, found(
					fmt.Sprintf("%s: container %s exited with code %d (%s) after %d restarts", s.Pod, c.Name, c.ExitCode, c.Reason, c.Attempt),
					"its log is "+c.LogPath)...)
			}
		}
		return findings
	},
}

// crashLoops returns the last exit of each container that has failed again and
// again, unless it has been running for a while since.
func crashLoops(attempts []cri.Container) (crashes []cri.Container) {
	const leastRestarts, recovered = 2, time.Minute
	slices.SortFunc(attempts, func(a, b cri.Container) int { return cmp.Compare(b.Attempt, a.Attempt) })
	judged := map[string]bool{}
	for _, c := range attempts {
		justStarted := c.Running && time.Since(c.Started) < recovered
		notStarted := !c.Running && c.Finished.Unix() == 0
		if judged[c.Name] || justStarted || notStarted {
			continue
		}
		if judged[c.Name] = true; !c.Running && c.ExitCode != 0 && c.Attempt >= leastRestarts {
			crashes = append(crashes, c)
		}
	}
	return crashes
}

func (f *facts) hasSandbox(id string) bool {
	return f.cri != nil && slices.ContainsFunc(f.cri.sandboxes, func(s cri.Sandbox) bool { return s.ID == id })
}
