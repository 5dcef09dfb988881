package plugin_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/need"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// spoil puts a link to itself in the place of path, so that no read of it can succeed or find it absent.
func spoil(n *sandbox.Node, path string) {
	n.Must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.RemoveAll(path), os.Symlink(path, path)))
}

func TestWhatCannotBeReadAdmitsNoPodToTheBridge(t *testing.T) {
	for _, path := range []string{"/run/ready", sandbox.BinDir + "/ptp", sandbox.CacheDir, sandbox.StateDir + "/node.json"} {
		t.Run(filepath.Base(path), func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				n.WriteConf(fixture.ProviderFile, ptpProvider)
				n.WriteFile("/run/ready", "")
				spoil(n, path)
				stdin, pod := fixture.Stdin(`"readyFile":"/run/ready"`), n.NewPod("web")
				if err := fixture.Call("ADD", pod, stdin).Err; err == nil || !strings.Contains(err.Error(), filepath.Base(path)) {
					t.Fatalf("want a refusal that names the file, got %v", err)
				}
				n.Must(os.Remove(path))
				n.Must(fixture.Call("ADD", pod, stdin).Err)
			})
		})
	}
}

func TestADamagedHistoryEndsBootstrapUntilItIsRemoved(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		network, history := n.Network(fixture.Backstop(`"fallback":{"when":"bootstrap"}`)), sandbox.StateDir+"/node.json"
		n.WriteFile(history, `{"format":1,"networks":{"backstop":{"ser`)
		for range 2 {
			fixture.WantError(t, network.Add(n.NewPod("web")), codeTryAgain, "node.json", "remove that file")
		}
		n.Must(os.Remove(history))
		startOnBridge(t, n, network, "web")
	})
}

func TestEveryVerbThatFindsTheProviderEndsItsAbsence(t *testing.T) {
	for _, verb := range []string{"DEL", "CHECK", "GC", "STATUS"} {
		t.Run(verb, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				const hold = `"fallback":{"hold":"1s"}`
				n.InstallFake("provider")
				network := layout{Node: n}.load(fakeProvider, hold)
				fixture.Start(t, n, network, "stays")
				pod := fixture.Start(t, n, network, "web")
				n.Uninstall("provider")
				fixture.WantError(t, network.Add(n.NewPod("held")), codeTryAgain, "fallback.hold")
				n.InstallFake("provider")
				n.Must(fixture.Call(verb, pod, fixture.Stdin(hold)).Err)
				time.Sleep(time.Second)
				n.Uninstall("provider")
				fixture.WantError(t, network.Add(n.NewPod("held")), codeTryAgain, "fallback.hold")
			})
		})
	}
}

func TestTheBridgeOutlivesItsState(t *testing.T) {
	for name, lose := range map[string]string{"all": sandbox.StateDir, "one lease": sandbox.StateDir + "/leases/backstop-fallback/fd00:1::2"} {
		t.Run(name, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				// Each subnet has room for two pods at least, and the IPv6 one for no more.
				network, before := n.Network(fixture.Backstop(`"fallback":{"subnets":["198.18.0.0/29","fd00:1::/126"]}`)), n.Snapshot()
				first := startOnBridge(t, n, network, "first")
				n.Must(os.RemoveAll(lose))
				second := startOnBridge(t, n, network, "second")
				if first.IPs[0] == second.IPs[0] || first.IPs[1] == second.IPs[1] {
					t.Errorf("the pods have %v and %v", first.IPs, second.IPs)
				}
				fixture.WantError(t, network.Add(n.NewPod("third")), codeTryAgain, "full")
				fixture.Stop(t, network, second)
				n.Must(first.Destroy())
				first.NetNS = ""
				n.Must(network.Del(first))
				n.MustBeAsBefore(before)
			})
		})
	}
}

func TestStateFoldersShareOneKernel(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		const count = 4
		in := func(dir int, bridge string) sandbox.Network {
			return n.Network(fixture.Backstop(fmt.Sprintf(`"stateDir":"/var/lib/cni/state%d","fallback":{"bridge":%q}`, dir, bridge)))
		}
		before := n.Snapshot()
		var pods []*sandbox.Pod
		var group errgroup.Group
		for i := range count {
			pod, network := n.NewPod("web"), in(i, fmt.Sprint("br", i))
			pods = append(pods, pod)
			group.Go(func() error { return network.Add(pod) })
		}
		n.Must(group.Wait())
		seen := map[string]bool{}
		for _, pod := range pods {
			seen[pod.IPs[0].String()] = true
		}
		if len(seen) != count {
			t.Errorf("%d pods have %v", count, seen)
		}

		// The conf now names another folder, under live pods.
		fixture.WantError(t, in(count, "br0").Add(n.NewPod("web")), codeTryAgain, "belongs to another")
		for i, pod := range pods {
			fixture.Stop(t, in(count, fmt.Sprint("br", i)), pod)
		}
		n.Must(n.Snapshot().Only("link", "rule").Differs(before))
	})
}

func TestStatusFailsWhileTheBridgeWouldRefuseEveryPod(t *testing.T) {
	const small = `"fallback":{"subnets":["198.18.0.0/30"]}`
	for cause, happen := range map[string]func(*testing.T, *sandbox.Node){
		"no space": func(_ *testing.T, n *sandbox.Node) { n.Must(fixture.Disk(sandbox.StateDir).Fill()) },
		"is full":  func(t *testing.T, n *sandbox.Node) { startOnBridge(t, n, n.Network(fixture.Backstop(small)), "only") },
		"belongs to another": func(t *testing.T, n *sandbox.Node) {
			n.Exec(need.Program(t, "ip"), "link", "add", "backstop0", "type", "bridge")
		},
		"iptables": func(t *testing.T, n *sandbox.Node) { fixture.StandIn(t, n, "iptables", "exit 4") },
	} {
		t.Run(cause, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				fixture.NewDisk(n, sandbox.StateDir)
				n.Must(fixture.Call("STATUS", nil, fixture.Stdin(small)).Err)
				happen(t, n)
				fixture.WantError(t, fixture.Call("STATUS", nil, fixture.Stdin(small)).Err, codeUnavailable, cause)
				if fixture.Call("ADD", n.NewPod("web"), fixture.Stdin(small)).Err == nil {
					t.Error("ADD succeeds all the same")
				}
			})
		})
	}
}

func TestAHungIPTablesHoldsUpOnlyTheBridgesOwnCalls(t *testing.T) {
	need.Program(t, "iptables")
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		before := n.Snapshot()
		network := n.Network(fixture.Backstop(`"timeouts":{"del":"1s"}`))
		early := startOnBridge(t, n, network, "early")
		mend := fixture.StandIn(t, n, "iptables", ": >/run/ran; /bin/sleep 3600; exit")
		fixture.Stop(t, network, early)
		if left := n.Snapshot(); len(left.Only("debt")) != 1 || len(left.Only("process")) > 0 {
			t.Fatalf("want a debt for the rules, and no process:\n%s", left)
		}

		n.Must(os.Remove("/run/ran"))
		n.InstallFake("provider")
		n.WriteConf(fixture.ProviderFile, fakeProvider)
		fixture.Stop(t, network, fixture.Start(t, n, network, "web"))
		if _, err := os.Stat("/run/ran"); err == nil {
			t.Error("a call for the provider's pod ran iptables")
		}
		mend()
		n.Must(fixture.Call("GC", nil, fixture.Stdin()).Err)
		n.MustBeAsBefore(before)
	})
}

func TestNothingInTheStateFolderIsFollowedOrWaitedOn(t *testing.T) {
	names := []string{
		"calls.log", "locks", "node.json", "fallback.conflist", "records", "gone", "debts", "retained", "leases",
		"records/web@eth0", "leases/backstop-fallback/lock", "leases/backstop-fallback/last_reserved_ip.0",
	}
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.InstallFake("provider")
		n.WriteFile("/run/bait/file", "bait")
		for _, name := range names {
			for _, target := range []string{"", "/run/bait", "/run/bait/file", "/run/bait/absent"} {
				for _, provider := range []string{"", `"delegate":` + fakeProvider} {
					path := filepath.Join(sandbox.StateDir, name)
					n.Must(errors.Join(os.RemoveAll(sandbox.StateDir), os.MkdirAll(filepath.Dir(path), 0o700)))
					if target == "" {
						n.Must(unix.Mkfifo(path, 0o600))
					} else {
						n.Must(os.Symlink(target, path))
					}
					pod, stdin := n.NewPod("web"), fixture.Stdin(provider, `"teardown":{"patience":"0s"}`)
					pod.ID = "web"
					t.Setenv("PATH", sandbox.BinDir) // Rules through netlink are quicker.
					err := fixture.Call("ADD", pod, stdin).Err
					if provider == "" { // The bridge may refuse.
						err = nil
					}
					if err = errors.Join(err, fixture.Call("DEL", pod, stdin).Err, pod.Destroy()); err != nil {
						t.Errorf("%s leading to %q: %v", name, target, err)
					}
					if bait, _ := os.ReadDir("/run/bait"); len(bait) != 1 || n.ReadFile("/run/bait/file") != "bait" {
						t.Fatalf("%s was followed to %s: %v", name, target, bait)
					}
				}
			}
		}
	})
}
