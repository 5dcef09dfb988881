//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/cni-backstop/backstop/test/internal/lab"
)

// release is both the Helm release and the name of its objects.
func (s *site) release() string { return "backstop-" + s.namespace }

// helm installs or upgrades the chart on this site's node alone, and waits for its pod.
func (s *site) helm(verb string, values ...string) {
	s.t.Helper()
	image := s.loadImage()
	colon := strings.LastIndex(image, ":")
	args := []string{
		verb, s.release(), inRepository("conf/chart"),
		"--set-string", "image.repository=" + image[:colon], "--set-string", "image.tag=" + image[colon+1:],
		"--set", `nodeSelector.kubernetes\.io/hostname=` + s.Name, "--set", "podLabels.app=backstop",
	}
	for _, value := range values {
		args = append(args, "--set", value)
	}
	s.runHelm(args...)
	s.awaitRollout()
}

func (s *site) awaitRollout() {
	s.t.Helper()
	s.kubectl("rollout", "status", "daemonset/"+s.release(), "--timeout", patience.String())
}

// loadImage loads what `make image` built, and returns its name.
func (s *site) loadImage() string {
	s.t.Helper()
	s.ImportImage(s.t, inRepository("bin/backstop-image.tar"))
	names := strings.Fields(s.Run(s.t, "ctr", "--namespace", "k8s.io", "images", "list", "--quiet"))
	i := slices.IndexFunc(names, func(name string) bool { return name != lab.BusyboxImage && !strings.Contains(name, "sha256:") })
	if i < 0 {
		s.t.Fatalf("Backstop's image is not among %q", names)
	}
	return names[i]
}

func (s *site) runHelm(args ...string) {
	s.t.Helper()
	s.cluster.Host.Run(s.t, append([]string{"helm", "--kubeconfig", s.cluster.Kubeconfig, "--namespace", s.namespace}, args...)...)
}

// chartLifecycle: the chart is installed, upgraded and uninstalled under live pods.
func chartLifecycle(s *site) {
	s.installReference("loopback")
	s.installProvider()
	s.awaitCondition(corev1.NodeReady, "True")
	s.startPod("older")
	older := s.awaitOnProvider("older")

	s.helm("install")
	s.AwaitNetwork(s.t, "backstop")
	s.must(contains(s.ReadFile(s.t, backstopConf), `"never"`))
	s.awaitCondition(providerCondition, "True")
	s.startPod("newer")
	newer := s.awaitOnProvider("newer")
	s.must(contains(s.kubectl("exec", "daemonset/"+s.release(), "--", "/backstopctl", "on-host", "status"), s.namespace+"/newer"))
	s.checkAccountIsConfined()

	s.Remove(s.t, backstopConf, lab.BinDir+"/backstop")
	s.awaitEvent(s.Name, "FilesRestored", backstopConf)

	s.helm("upgrade", "fallback.when=missing", "fallback.hold=0s", "fallback.pods={"+s.namespace+"/dns-*}", "agent.taint=true")
	s.checkChosenPodRidesOutAnAbsence()

	s.runHelm("upgrade", s.release(), inRepository("conf/chart"), "--reuse-values", "--set", "uninstall=true")
	s.awaitRollout()
	s.await("the condition is gone", func() error {
		if condition := s.condition(providerCondition); condition != "" {
			return errors.New(condition)
		}
		return nil
	})
	s.runHelm("uninstall", s.release())
	if s.has(backstopConf) {
		s.t.Fatal("Backstop's conf is still there")
	}
	s.AwaitNetwork(s.t, "acme")
	for _, pod := range []corev1.Pod{older, newer} {
		s.mustBeUntouched(pod)
		s.awaitAPIService(pod)
	}
	s.kubectl("delete", "deployment", "dns")
	s.delete("older", "newer")
	s.await("all pods are gone", s.gone("older", "newer", "dns"))

	// The binary and the runtime's cache entries were kept for the pods that Backstop had attached.
	_, err := s.ctl("uninstall")
	s.must(err)
	s.awaitNoLeak()
	if s.has(lab.BinDir + "/backstop") {
		s.t.Error("the plugin is still there")
	}
}

// checkAccountIsConfined uses the agent's account without its pod's token, so as if from another node.
func (s *site) checkAccountIsConfined() {
	api := s.cluster.API
	patchNode := func() *rest.Request {
		return api.Patch(types.MergePatchType).Resource("nodes").Name(s.Name).Body([]byte(`{"metadata": {"labels": {"a": "b"}}}`))
	}
	for refusal, request := range map[string]*rest.Request{
		`cannot delete resource "pods"`:  api.Delete().Namespace(s.namespace).Resource("pods").Name("older"),
		`cannot list resource "secrets"`: api.Get().Namespace(s.namespace).Resource("secrets"),
		`cannot patch resource "nodes"`:  patchNode(),
		"only the Node that it runs on":  patchNode().SubResource("status"),
	} {
		request.SetHeader("Impersonate-User", "system:serviceaccount:"+s.namespace+":"+s.release())
		s.await("the account is told: "+refusal, func() error { return contains(fmt.Sprint(request.Do(s.t.Context()).Error()), refusal) })
	}
}

// checkChosenPodRidesOutAnAbsence takes the provider away and back, for the agent
// to taint the node and to hand a pod over with its own service account.
func (s *site) checkChosenPodRidesOutAnAbsence() {
	tainted := func(want bool) func() error {
		return func() error {
			taints := s.node().Spec.Taints
			if slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.Key == "cni-backstop.github.io/no-provider" }) != want {
				return fmt.Errorf("the taints are %v", taints)
			}
			return nil
		}
	}
	s.removeProvider()
	s.await("the node is tainted", tainted(true))
	s.startController("Deployment", "dns", bound)
	s.startPod("unchosen")
	s.awaitOnBridge("dns")
	s.awaitEvent("unchosen", "FailedCreatePodSandBox", "fallback.pods")
	s.delete("unchosen")

	s.installProvider()
	s.await("the taint is gone", tainted(false))
	s.awaitOnProvider("dns")
	s.await("the bridge is gone", s.hasNoBridge)
}
