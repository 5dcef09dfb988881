package cli

import (
	"errors"
	"os/exec"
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

// A wrapper such as thin Multus holds a copy of Backstop's conf, and calls that for its pods.
func TestLeavingFromUnderAWrapper(t *testing.T) {
	onNode(t, func(t *testing.T, n *sandbox.Node) {
		n.WriteFile("/etc/containerd/config.toml", "version = 2")
		n.InstallReference("ptp", "host-local")
		n.WriteConf("10-real.conflist", providerConf("real", "ptp", "10.1.0.0/24"))
		n.Exec(ctl, "install")
		n.InstallFake("multus")
		n.Must(fake.Set("multus", fake.Script{Delegate: []byte(`{"type": "backstop"}`)}))
		wrapper := `{"cniVersion": "1.0.0", "name": "multus", "type": "multus", "delegates": [` + n.ReadFile(ownConf) + `]}`
		n.WriteConf("00-multus.conf", wrapper)
		first, second, later := n.NewPod("first"), n.NewPod("second"), n.NewPod("later")
		n.Must(errors.Join(n.Network(n.ReadFile(ownConf)).Add(first), n.Network(n.ReadFile(ownConf)).Add(second)))

		n.Exec(ctl, "disable")
		direct := n.Network(wrapper)
		n.Must(errors.Join(direct.Del(first), direct.Add(later), direct.Del(later)))
		n.Exec(ctl, "uninstall")
		n.Must(direct.Del(second))
		if leases := n.Exec("ls", "/var/lib/cni/networks/real"); strings.Contains(leases, "10.1.") {
			t.Errorf("leases are left:\n%s", leases)
		}
		n.RemoveConf("00-multus.conf")
		if out := n.Exec(ctl, "uninstall"); exists(ownBinary) || exists(sandbox.StateDir) {
			t.Errorf("Backstop stays:\n%s", out)
		}
	})
}

// Thick Multus only names Backstop's conf. multusMasterCNI makes it name another.
func TestLeavingFromUnderThickMultus(t *testing.T) {
	onNode(t, func(t *testing.T, n *sandbox.Node) {
		n.WriteFile("/etc/containerd/config.toml", "version = 2")
		n.InstallReference("ptp", "host-local")
		n.InstallFake("multus-shim")
		n.WriteConf("10-real.conflist", providerConf("real", "ptp", "10.1.0.0/24"))
		n.Exec(ctl, "install")
		master := func(file string) {
			n.WriteConf("00-multus.conf", `{"cniVersion": "0.3.1", "name": "multus", "type": "multus-shim", "clusterNetwork": "/host/etc/cni/net.d/`+file+`"}`)
		}
		master("00-backstop.conflist")
		if out, err := exec.Command(ctl, "uninstall").CombinedOutput(); err == nil || !strings.Contains(string(out), "multusMasterCNI") || !exists(ownConf) {
			t.Fatalf("want a refusal with its remedy, got %v: %s", err, out)
		}
		master("10-real.conflist")
		if out := n.Exec(ctl, "uninstall"); exists(ownBinary) {
			t.Errorf("Backstop stays:\n%s", out)
		}
	})
}
