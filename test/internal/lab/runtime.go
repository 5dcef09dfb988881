package lab

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cni-backstop/backstop/test/internal/binaries"
)

// engine is what differs between container runtimes.
type engine interface {
	socket() string
	configure(t testing.TB, n *Node)
	importImage(t testing.TB, n *Node, archive, name string)
	// loaded returns nil once the runtime has loaded a conf for the network.
	loaded(ctx context.Context, n *Node, network string) error
}

// WithRuntime returns the options for a runtime that .ci/e2e-deps provides:
// "containerd1.6", "containerd1.7", "containerd2" or "crio".
func (o Options) WithRuntime(t testing.TB, name string) Options {
	t.Helper()
	root, err := binaries.Root()
	check(t, err)
	dir := filepath.Join(root, ".cache/e2e", name, "bin")
	switch name {
	case "containerd1.6": // the distribution's package
	case "crio":
		o.CRIO = filepath.Join(dir, "crio")
	default:
		o.Containerd = filepath.Join(dir, "containerd")
	}
	return o
}

// IsCRIO reports whether the node runs CRI-O, not containerd.
func (n *Node) IsCRIO() bool { return n.opts.CRIO != "" }

func (n *Node) setUpRuntime(t testing.TB) {
	t.Helper()
	n.engine.configure(t, n)
	const redial = 100 * time.Millisecond
	conn, err := grpc.NewClient("unix://"+n.Path(n.engine.socket()),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: redial, Multiplier: 1, MaxDelay: redial},
			MinConnectTimeout: callTimeout,
		}))
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	n.CRI, n.images = cri.NewRuntimeServiceClient(conn), cri.NewImageServiceClient(conn)
	n.StartRuntime(t)
	n.ImportImage(t, BusyboxArchive(t))
}

// StartRuntime undoes [Node.StopRuntime], and returns once the daemon serves CRI.
func (n *Node) StartRuntime(t testing.TB) {
	t.Helper()
	n.stopRuntime = n.Daemon(t, n.daemon)
	Eventually(t, callTimeout, "the runtime serves CRI", func() error {
		_, err := n.CRI.ListPodSandbox(t.Context(), &cri.ListPodSandboxRequest{})
		return err
	})
}

// StopRuntime ends the daemon as systemd would. Pods keep running.
func (n *Node) StopRuntime() { n.stopRuntime() }

// RestartRuntime restarts the daemon, which rereads its configuration.
func (n *Node) RestartRuntime(t testing.TB) {
	t.Helper()
	n.StopRuntime()
	n.StartRuntime(t)
}

// RuntimeVersion returns the daemon's name and version, such as "containerd 2.4.2" or "cri-o 1.36.3".
func (n *Node) RuntimeVersion(t testing.TB) string {
	t.Helper()
	version, err := n.CRI.Version(t.Context(), &cri.VersionRequest{})
	check(t, err)
	return version.GetRuntimeName() + " " + strings.TrimPrefix(version.GetRuntimeVersion(), "v")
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
	Eventually(t, callTimeout, "the runtime loads network "+name, func() error { return n.engine.loaded(t.Context(), n, name) })
}
