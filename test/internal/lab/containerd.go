package lab

import (
	"context"
	"fmt"
	"strings"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// containerd 2 still reads version 2. Lowering an OOM score needs a capability that CI machines may lack.
const containerdConfig = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + BusyboxImage + `"
restrict_oom_score_adj = true
disable_apparmor = true
`

type containerd struct{}

func (containerd) socket() string { return "/run/containerd/containerd.sock" }

func (containerd) configure(t testing.TB, n *Node) {
	t.Helper()
	n.WriteFile(t, "/etc/containerd/config.toml", containerdConfig+n.opts.CRIConfig)
}

func (containerd) importImage(t testing.TB, n *Node, archive, _ string) {
	t.Helper()
	n.Run(t, "ctr", "--namespace", "k8s.io", "images", "import", archive)
}

func (containerd) loaded(ctx context.Context, n *Node, network string) error {
	status, err := n.CRI.Status(ctx, &cri.StatusRequest{Verbose: true})
	if loaded := status.GetInfo()["cniconfig"]; err == nil && !strings.Contains(loaded, fmt.Sprintf(`"Name":%q`, network)) {
		return fmt.Errorf("it has %s", loaded)
	}
	return err
}

// RestartContainerd is [Node.RestartRuntime].
func (n *Node) RestartContainerd(t testing.TB) {
	t.Helper()
	n.RestartRuntime(t)
}

// ContainerdVersion returns the daemon's version, such as "2.4.2".
func (n *Node) ContainerdVersion(t testing.TB) string {
	t.Helper()
	return strings.TrimPrefix(n.RuntimeVersion(t), "containerd ")
}
