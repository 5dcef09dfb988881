package kube

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

// ErrGone means that the pod to evict no longer exists.
var ErrGone = errors.New("the pod is gone")

// ownPods selects by node, which the API server keeps an index for.
func (c *Client) ownPods(resourceVersion string) *rest.Request {
	return c.api.Get().Resource("pods").Param("resourceVersion", resourceVersion).
		Param("fieldSelector", fields.OneTermEqualSelector("spec.nodeName", c.node).String())
}

// Pods lists this node's pods from the API server's cache, which may lag a little.
func (c *Client) Pods(ctx context.Context) (*corev1.PodList, error) {
	pods := &corev1.PodList{}
	if err := c.ownPods("0").Timeout(requestTimeout).Do(ctx).Into(pods); err != nil {
		return nil, fmt.Errorf("list the pods of node %s: %w", c.node, err)
	}
	return pods, nil
}

// AwaitPodChange returns true once one of this node's pods differs from the
// list, and false if ctx ends first or the watch fails.
func (c *Client) AwaitPodChange(ctx context.Context, since *corev1.PodList) bool {
	changes, err := c.ownPods(since.ResourceVersion).Param("watch", "true").Watch(ctx)
	if err != nil {
		return false
	}
	defer changes.Stop()
	change, open := <-changes.ResultChan()
	return open && change.Type != watch.Error
}

// Evict asks for a pod to be deleted, within its disruption budget and with its own grace period.
func (c *Client) Evict(ctx context.Context, pod *corev1.Pod) error {
	eviction := &policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		// A StatefulSet reuses the name.
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	}
	err := c.api.Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		Body(eviction).MaxRetries(0).Timeout(requestTimeout).Do(ctx).Error()
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return ErrGone
	}
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return fmt.Errorf("%w %s", err, cause.Message)
	}
	return err
}
