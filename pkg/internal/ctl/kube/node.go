package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Node returns this node's object, from the API server's cache.
func (c *Client) Node(ctx context.Context) (*corev1.Node, error) {
	node := &corev1.Node{}
	err := c.api.Get().Resource("nodes").Name(c.node).Param("resourceVersion", "0").Timeout(requestTimeout).Do(ctx).Into(node)
	if err != nil {
		return nil, fmt.Errorf("get Node %s (is that this node's name?): %w", c.node, err)
	}
	return node, nil
}

// SetCondition writes a condition unless node already says the same.
func (c *Client) SetCondition(ctx context.Context, node *corev1.Node, want corev1.NodeCondition) error {
	have := condition(node, want.Type)
	if have.Status == want.Status && have.Reason == want.Reason && have.Message == want.Message {
		return nil
	}
	want.LastHeartbeatTime, want.LastTransitionTime = metav1.Now(), metav1.Now()
	if have.Status == want.Status {
		want.LastTransitionTime = have.LastTransitionTime
	}
	return c.patchCondition(ctx, want)
}

// RemoveCondition removes a condition if node has it.
func (c *Client) RemoveCondition(ctx context.Context, node *corev1.Node, kind corev1.NodeConditionType) error {
	if condition(node, kind).Type == "" {
		return nil
	}
	return c.patchCondition(ctx, map[string]string{"type": string(kind), "$patch": "delete"})
}

func condition(node *corev1.Node, kind corev1.NodeConditionType) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

// patchCondition merges by type, so the kubelet's conditions stay as they are.
func (c *Client) patchCondition(ctx context.Context, entry any) error {
	if err := c.patchNode(ctx, object{"status": object{"conditions": []any{entry}}}, "status"); err != nil {
		return fmt.Errorf("set the condition of Node %s: %w", c.node, err)
	}
	return nil
}

// SetTaints makes want the only taints of node for which isOurs holds. Taints are
// replaced as a whole, so it fails with a conflict if node is out of date.
func (c *Client) SetTaints(ctx context.Context, node *corev1.Node, isOurs func(corev1.Taint) bool, want ...corev1.Taint) error {
	var ours, others []corev1.Taint
	for _, taint := range node.Spec.Taints {
		if isOurs(taint) {
			ours = append(ours, taint)
		} else {
			others = append(others, taint)
		}
	}
	if slices.EqualFunc(ours, want, func(a, b corev1.Taint) bool { return a.MatchTaint(&b) }) {
		return nil
	}
	patch := object{"metadata": object{"resourceVersion": node.ResourceVersion}, "spec": object{"taints": append(others, want...)}}
	if err := c.patchNode(ctx, patch); err != nil {
		return fmt.Errorf("change the taints of Node %s: %w", c.node, err)
	}
	return nil
}

type object = map[string]any

func (c *Client) patchNode(ctx context.Context, patch object, subresource ...string) error {
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return c.api.Patch(types.StrategicMergePatchType).Resource("nodes").Name(c.node).SubResource(subresource...).
		Body(body).Timeout(requestTimeout).Do(ctx).Error()
}

// Event is something to tell the cluster's operators.
type Event struct {
	// Pod is the subject. If nil, the node is.
	Pod             *corev1.Pod
	Warning         bool
	Reason, Message string
}

// Record creates an Event.
func (c *Client) Record(ctx context.Context, e Event) error {
	// Like the kubelet, use the node's name as its UID: `kubectl describe` looks for that.
	subject := corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: c.node, UID: types.UID(c.node)}
	namespace := metav1.NamespaceDefault
	if pod := e.Pod; pod != nil {
		subject = corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
		namespace = pod.Namespace
	}
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: "backstop-"},
		InvolvedObject: subject, Source: corev1.EventSource{Component: component, Host: c.node},
		Type: corev1.EventTypeNormal, Reason: e.Reason, Message: Clip(e.Message),
		FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(), Count: 1,
	}
	if e.Warning {
		event.Type = corev1.EventTypeWarning
	}
	if err := c.api.Post().Namespace(namespace).Resource("events").Body(event).Timeout(requestTimeout).Do(ctx).Error(); err != nil {
		return fmt.Errorf("record the Event %s: %w", e.Reason, err)
	}
	return nil
}

// Clip makes text from a conf or a plugin one short, printable line.
func Clip(text string) string {
	const limit = 1000
	text = strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return ' '
	}, text)
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit-len("...")], "") + "..."
	}
	return text
}
