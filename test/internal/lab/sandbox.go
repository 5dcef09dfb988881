package lab

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Sandbox is a pod sandbox made through CRI.
type Sandbox struct{ ID, IP string }

// RunSandbox calls RunPodSandbox for the pod default/name.
func (n *Node) RunSandbox(name string, ports ...*cri.PortMapping) (Sandbox, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	created, err := n.CRI.RunPodSandbox(ctx, &cri.RunPodSandboxRequest{Config: &cri.PodSandboxConfig{
		Metadata:     &cri.PodSandboxMetadata{Namespace: "default", Name: name, Uid: strings.ToLower(rand.Text())},
		Hostname:     name,
		PortMappings: ports,
		Linux: &cri.LinuxPodSandboxConfig{SecurityContext: &cri.LinuxSandboxSecurityContext{
			NamespaceOptions: &cri.NamespaceOption{Pid: cri.NamespaceMode_CONTAINER},
		}},
	}})
	if err != nil {
		return Sandbox{}, fmt.Errorf("RunPodSandbox %s: %w", name, err)
	}
	status, err := n.CRI.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: created.GetPodSandboxId()})
	return Sandbox{ID: created.GetPodSandboxId(), IP: status.GetStatus().GetNetwork().GetIp()}, err
}

// StopSandbox calls StopPodSandbox and then RemovePodSandbox.
func (n *Node) StopSandbox(s Sandbox) error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	if _, err := n.CRI.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: s.ID}); err != nil {
		return fmt.Errorf("StopPodSandbox: %w", err)
	}
	if _, err := n.CRI.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: s.ID}); err != nil {
		return fmt.Errorf("RemovePodSandbox: %w", err)
	}
	return nil
}
