package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const criSocket = "/run/containerd/containerd.sock"

// containerd 2 still reads version 2. Lowering an OOM score needs a capability that CI machines may lack.
const containerdConfig = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + BusyboxImage + `"
restrict_oom_score_adj = true
disable_apparmor = true
`

func (n *Node) setUpContainerd(t testing.TB) {
	t.Helper()
	n.WriteFile(t, "/etc/containerd/config.toml", containerdConfig+n.opts.CRIConfig)
	const redial = 100 * time.Millisecond
	conn, err := grpc.NewClient("unix://"+n.Path(criSocket),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: redial, Multiplier: 1, MaxDelay: redial},
			MinConnectTimeout: callTimeout,
		}))
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	n.CRI = cri.NewRuntimeServiceClient(conn)
	n.startContainerd(t)

	n.ImportImage(t, BusyboxArchive(t))
	images := cri.NewImageServiceClient(conn)
	Eventually(t, callTimeout, "CRI knows the sandbox image", func() error {
		status, err := images.ImageStatus(t.Context(), &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: BusyboxImage}})
		if err == nil && status.GetImage() == nil {
			return errors.New("not listed")
		}
		return err
	})
}

func (n *Node) startContainerd(t testing.TB) {
	t.Helper()
	n.stopContainerd = n.Daemon(t, n.opts.Containerd)
	Eventually(t, callTimeout, "containerd serves CRI", func() error {
		_, err := n.CRI.ListPodSandbox(t.Context(), &cri.ListPodSandboxRequest{})
		return err
	})
}

// RestartContainerd restarts the daemon, which rereads /etc/containerd/config.toml. Pods keep running.
func (n *Node) RestartContainerd(t testing.TB) {
	t.Helper()
	n.stopContainerd()
	n.startContainerd(t)
}

// ContainerdVersion returns the daemon's version, such as "2.4.2".
func (n *Node) ContainerdVersion(t testing.TB) string {
	t.Helper()
	version, err := n.CRI.Version(t.Context(), &cri.VersionRequest{})
	check(t, err)
	return strings.TrimPrefix(version.GetRuntimeVersion(), "v")
}

// NetworkReady returns the runtime's own complaint about its network, if it has one.
func (n *Node) NetworkReady() error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	status, err := n.CRI.Status(ctx, &cri.StatusRequest{})
	for _, condition := range status.GetStatus().GetConditions() {
		if condition.GetType() == cri.NetworkReady && !condition.GetStatus() {
			return errors.New(condition.GetMessage())
		}
	}
	return err
}

// AwaitNetwork waits until the runtime has loaded a conf for the named network.
// It reloads in the background, so call this after changing which file sorts first.
func (n *Node) AwaitNetwork(t testing.TB, name string) {
	t.Helper()
	Eventually(t, callTimeout, "containerd loads network "+name, func() error {
		status, err := n.CRI.Status(t.Context(), &cri.StatusRequest{Verbose: true})
		if loaded := status.GetInfo()["cniconfig"]; err == nil && !strings.Contains(loaded, fmt.Sprintf(`"Name":%q`, name)) {
			return fmt.Errorf("it has %s", loaded)
		}
		return err
	})
}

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
		Linux:        &cri.LinuxPodSandboxConfig{},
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
