package cli

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/cni-backstop/backstop/test/internal/fake"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

func TestUninstallWaitsForAnAddInProgress(t *testing.T) {
	onNode(t, func(t *testing.T, n *sandbox.Node) {
		conf := providerConf("acme-net", "acme", "")
		n.WriteFile("/etc/containerd/config.toml", "version = 2")
		n.InstallReference("ptp", "host-local")
		n.InstallFake("acme")
		n.WriteConf("10-acme.conflist", conf)
		n.Exec(ctl, "install")
		n.Must(fake.Set("acme", fake.Script{
			Delegate: []byte(`{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.1.0.0/24"}}`),
			Faults:   map[string]fake.Fault{"ADD": {Sleep: 2 * time.Second}},
		}))
		pod, network, added := n.NewPod("slow"), n.Network(n.ReadFile(ownConf)), make(chan error)
		go func() { added <- network.Add(pod) }()
		n.Eventually(func() error {
			if !strings.Contains(readIfThere(fake.Dir+"/calls"), `"ADD"`) {
				return errors.New("the ADD has not begun")
			}
			return nil
		})
		out := n.Exec(ctl, "uninstall")
		n.Must(<-added)
		if cache := n.Exec("ls", sandbox.CacheDir); cache != "acme-net-"+pod.ID+"-eth0\n" || exists(ownBinary) || exists(sandbox.StateDir) {
			t.Fatalf("the cache has %q after:\n%s", cache, out)
		}
		n.Must(n.Network(conf).Del(pod))
	})
}
