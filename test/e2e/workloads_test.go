//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/cni-backstop/backstop/test/internal/lab"
)

type podOption func(*corev1.PodTemplateSpec)

// template describes an idle pod that the scheduler must put on this site's node.
func (s *site) template(app string, options ...podOption) corev1.PodTemplateSpec {
	pod := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": app}},
		Spec: corev1.PodSpec{
			NodeSelector:                  map[string]string{corev1.LabelHostname: s.Name},
			TerminationGracePeriodSeconds: new(int64(1)),
			AutomountServiceAccountToken:  new(false),
			Containers:                    []corev1.Container{{Name: "main", Image: lab.BusyboxImage}},
		},
	}
	for _, option := range options {
		option(&pod)
	}
	return pod
}

// bound bypasses the scheduler, and with it the node's taints.
func bound(pod *corev1.PodTemplateSpec) {
	pod.Spec.NodeName = pod.Spec.NodeSelector[corev1.LabelHostname]
}

func hostPort(port int32) podOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: port}}
	}
}

func running(script string) podOption {
	return func(pod *corev1.PodTemplateSpec) { pod.Spec.Containers[0].Command = []string{"sh", "-ec", script} }
}

func mounting(inside, outside string) podOption {
	return func(pod *corev1.PodTemplateSpec) {
		name, main := fmt.Sprint("v", len(pod.Spec.Volumes)), &pod.Spec.Containers[0]
		source := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: outside}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: inside})
	}
}

// startPod creates a pod with no controller, bound to the node.
func (s *site) startPod(app string, options ...podOption) {
	s.t.Helper()
	template := s.template(app, append(options, bound)...)
	template.Name = app
	var pod runtime.Object = &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	s.must(s.cluster.API.Post().Namespace(s.namespace).Resource("pods").Body(pod).Do(s.t.Context()).Error())
}

// startController creates a Deployment, a DaemonSet or a Job with one pod.
func (s *site) startController(kind, app string, options ...podOption) {
	s.t.Helper()
	template, version := s.template(app, options...), "apps/v1"
	spec := map[string]any{"template": &template}
	if kind == "Job" {
		version, template.Spec.RestartPolicy = "batch/v1", corev1.RestartPolicyNever
	} else {
		spec["selector"] = metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
	}
	manifest, err := yaml.Marshal(map[string]any{
		"apiVersion": version, "kind": kind, "metadata": metav1.ObjectMeta{Namespace: s.namespace, Name: app}, "spec": spec,
	})
	s.must(err)
	s.cluster.Apply(s.t, string(manifest))
}

// applyProviderDaemonSet installs the provider as real ones do: binaries, then
// the conf, written in place. It returns when the provider is complete.
func (s *site) applyProviderDaemonSet() {
	s.t.Helper()
	script := fmt.Sprintf(`cd /reference; cp %s %s; echo '%s' >%s; sleep 86400`,
		strings.Join(providerPlugins, " "), lab.BinDir, conflist("acme", s.PodCIDR), providerConf)
	s.startController("DaemonSet", "acme", running(script), func(pod *corev1.PodTemplateSpec) {
		pod.Spec.HostNetwork = true
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}, mounting("/reference", referenceDir), mounting(lab.BinDir, lab.BinDir), mounting(lab.ConfDir, lab.ConfDir))
	s.await("the provider's DaemonSet has written its conf", func() error {
		_, err := s.Try("test", "-s", providerConf)
		return err
	})
}
