// Package kube is the little of the Kubernetes API that the agent uses: one
// Node, its pods, Events, evictions and Leases. It registers only those types,
// because the generated clientset would double the program's size and idle memory.
package kube

import (
	"errors"
	"fmt"
	"os"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/cni-backstop/backstop/pkg/internal/buildinfo"
)

const (
	component      = "backstop-agent"
	requestTimeout = 15 * time.Second
)

// kubeletConfigs are where kubeadm and minikube, kops and GKE, k3s, RKE2, k0s and MicroK8s keep the kubelet's credentials.
var kubeletConfigs = []string{
	"/etc/kubernetes/kubelet.conf",
	"/var/lib/kubelet/kubeconfig",
	"/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
	"/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
	"/var/lib/k0s/kubelet.conf",
	"/var/snap/microk8s/current/credentials/kubelet.config",
}

// Client speaks for one node.
type Client struct {
	api  rest.Interface
	node string
}

// Connect reads credentials from kubeconfig or, if that is empty, takes the
// pod's, or else the kubelet's. It sends no request.
func Connect(kubeconfig, node string) (*Client, error) {
	config, err := credentials(kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("load Kubernetes credentials: %w", err)
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), policyv1.AddToScheme(scheme), coordinationv1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	// The default of 5 a second would hold up a step of a handover, and take minutes over a large cluster's Nodes.
	config.QPS, config.Burst = 50, 50
	config.UserAgent = component + "/" + buildinfo.Version
	api, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("load Kubernetes credentials: %w", err)
	}
	return &Client{api: api, node: node}, nil
}

// For returns a client with the same credentials that speaks for another node.
func (c *Client) For(node string) *Client { return &Client{api: c.api, node: node} }

func credentials(kubeconfig string) (*rest.Config, error) {
	if kubeconfig != "" {
		return load(kubeconfig)
	}
	if config, err := rest.InClusterConfig(); !errors.Is(err, rest.ErrNotInCluster) {
		return config, err
	}
	for _, path := range kubeletConfigs {
		if _, err := os.Stat(path); err == nil {
			return load(path)
		}
	}
	return nil, fmt.Errorf("this is not a pod, and the kubelet has none in %s or another usual place; name a file with --kubeconfig", kubeletConfigs[0])
}

func load(path string) (*rest.Config, error) {
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}).Load()
	if err != nil {
		return nil, err
	}
	return clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
}
