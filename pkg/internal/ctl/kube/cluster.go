package kube

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These requests reach beyond the node, so a kubelet's credentials may make none of them.

func (c *Client) selectPods(ctx context.Context, namespace, by, selector string) ([]corev1.Pod, error) {
	pods := &corev1.PodList{}
	err := c.api.Get().Namespace(namespace).Resource("pods").Param("resourceVersion", "0").Param(by, selector).
		Timeout(requestTimeout).Do(ctx).Into(pods)
	if err != nil {
		return nil, fmt.Errorf("list the pods with %s: %w", selector, err)
	}
	return pods.Items, nil
}

// PendingPods lists a namespace's pods that have not started, on any node or none.
func (c *Client) PendingPods(ctx context.Context, namespace string) ([]corev1.Pod, error) {
	return c.selectPods(ctx, namespace, "fieldSelector", "status.phase=Pending")
}

// LabelledPods lists a namespace's pods that match a label selector.
func (c *Client) LabelledPods(ctx context.Context, namespace, selector string) ([]corev1.Pod, error) {
	return c.selectPods(ctx, namespace, "labelSelector", selector)
}

// UnscheduledPods lists the pods that have no node, in all namespaces if namespace is empty.
func (c *Client) UnscheduledPods(ctx context.Context, namespace string) ([]corev1.Pod, error) {
	return c.selectPods(ctx, namespace, "fieldSelector", "spec.nodeName=")
}

// UnscheduledHostPods lists those of them that use the host's network. Before
// Kubernetes 1.28, which cannot select by that, it lists them all.
func (c *Client) UnscheduledHostPods(ctx context.Context) ([]corev1.Pod, error) {
	pods, err := c.selectPods(ctx, "", "fieldSelector", "spec.nodeName=,spec.hostNetwork=true")
	if apierrors.IsBadRequest(err) {
		return c.UnscheduledPods(ctx, "")
	}
	return pods, err
}

// DaemonPods returns for each DaemonSet a pod such as it would make, with the DaemonSet's UID.
func (c *Client) DaemonPods(ctx context.Context) ([]corev1.Pod, error) {
	var list struct {
		Items []struct {
			Metadata metav1.ObjectMeta
			Spec     struct{ Template corev1.PodTemplateSpec }
		}
	}
	data, err := c.api.Get().AbsPath("/apis/apps/v1/daemonsets").Param("resourceVersion", "0").
		SetHeader("Accept", "application/json").Timeout(requestTimeout).Do(ctx).Raw()
	if err == nil {
		err = json.Unmarshal(data, &list)
	}
	if err != nil {
		return nil, fmt.Errorf("list the DaemonSets: %w", err)
	}
	pods := make([]corev1.Pod, len(list.Items))
	for i, set := range list.Items {
		pods[i] = corev1.Pod{ObjectMeta: set.Metadata, Spec: set.Spec.Template.Spec}
		pods[i].Name += "-xxxxx"
	}
	return pods, nil
}

// Unbind deletes a ClusterRoleBinding, if it exists.
func (c *Client) Unbind(ctx context.Context, name string) error {
	err := c.api.Delete().AbsPath("/apis/rbac.authorization.k8s.io/v1").Resource("clusterrolebindings").Name(name).
		Timeout(requestTimeout).Do(ctx).Error()
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete the ClusterRoleBinding %s: %w", name, err)
	}
	return nil
}
