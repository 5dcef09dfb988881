package plugin_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/test/internal/fake"
	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// halfFake does real work before it reaches a fake that is installed as "second".
var halfFake = fixture.List("pods", "1.0.0", fixture.PTP, fixture.Plugin("second"))

func installHalfFake(n *sandbox.Node, script fake.Script) {
	installPTP(n)
	n.InstallFake("second")
	n.Must(fake.Set("second", script))
}

func TestCompleteProviderServes(t *testing.T) {
	eachLayout(t, func(t *testing.T, n layout) {
		installPTP(n.Node)
		network, before := n.load(ptpProvider), n.Snapshot()
		pod := startOnProvider(t, n.Node, network, "web")
		n.Must(network.Check(pod))
		n.Must(network.Del(pod))
		n.MustBeAsBefore(before)
	})
}

func TestProviderErrorIsRolledBackAndNeverFallsBack(t *testing.T) {
	eachLayout(t, func(t *testing.T, n layout) {
		installHalfFake(n.Node, fixture.Failing(fake.Fault{AfterWork: true, Code: 123, Message: "denied by policy"}, "ADD"))
		wantRefusal(t, n.Node, n.load(halfFake), n.NewPod("web"), 123, "denied by policy")
		if held := fixture.Ledger(n.Node, "second"); len(held) > 0 {
			t.Errorf("the failing plugin got no DEL, and holds %v", held)
		}
	})
}

func TestProviderThatTimesOutIsRolledBack(t *testing.T) {
	eachLayout(t, func(t *testing.T, n layout) {
		installHalfFake(n.Node, fixture.Failing(fake.Fault{Child: true, Sleep: fake.Forever}, "ADD"))
		network, before := n.load(halfFake, `"timeouts":{"add":"2s"}`), n.Snapshot()
		fixture.WantError(t, network.Add(n.NewPod("web")), codeTryAgain)
		// The rollback is short of time too, so on a loaded machine a debt may remain.
		n.Eventually(func() error { return n.Snapshot().Only("link", "lease", "process").Differs(before) })
	})
}

func TestProviderThatMisbehavesIsRolledBack(t *testing.T) {
	for name, fault := range map[string]fake.Fault{
		"crashes":        {Stderr: "panic", Exit: 2},
		"prints no JSON": {Stdout: "OK"},
		"prints 64 MB":   {Flood: 64},
	} {
		t.Run(name, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				installHalfFake(n, fixture.Failing(fault, "ADD"))
				network, pod, before := layout{Node: n}.load(halfFake), n.NewPod("web"), n.Snapshot()
				if err := network.Add(pod); err == nil || len(err.Error()) > 64<<10 {
					t.Fatalf("want a short error, got %.200v", err)
				}
				n.Eventually(func() error { return n.Snapshot().Differs(before) })
			})
		})
	}
}

// Some providers start a daemon from ADD, which inherits the pipes.
func TestAddDoesNotWaitForOrEndAProvidersDaemon(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		installHalfFake(n, fixture.Failing(fake.Fault{Child: true}, "ADD"))
		startOnProvider(t, n, layout{Node: n}.load(halfFake, `"timeouts":{"add":"20s"}`), "web")
		if daemons := n.Snapshot().Only("process"); len(daemons) != 1 {
			t.Errorf("want the daemon alive, got %q", daemons)
		}
	})
}

func TestAddRetriesABinaryThatIsBeingWritten(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		installPTP(n)
		writer, err := os.OpenFile(sandbox.BinDir+"/ptp", os.O_WRONLY, 0)
		n.Must(err)
		time.AfterFunc(300*time.Millisecond, func() { _ = writer.Close() })
		startOnProvider(t, n, layout{Node: n}.load(ptpProvider), "web")
	})
}

func TestBrokenConfFailsWithNoFallbackAndNoLaterFile(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		installPTP(n)
		n.WriteConf("20-good.conflist", ptpProvider)
		network := layout{Node: n}.load("{\n\"name\": \"pods\",\n\"plugins\": [oops]\n}")
		pod, before := n.NewPod("web"), n.Snapshot()
		err := network.Add(pod)
		for _, word := range []string{fixture.ProviderFile, "3", "invalid character 'o'"} {
			if err == nil || !strings.Contains(err.Error(), word) {
				t.Errorf("want an error that names %q, got %v", word, err)
			}
		}
		n.Must(network.Del(pod))
		n.MustBeAsBefore(before)
	})
}

func TestConfThatIsBeingWrittenIsReadAgain(t *testing.T) {
	for name, written := range map[string]string{"empty": "", "half": ptpProvider[:30]} {
		t.Run(name, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				installPTP(n)
				network := layout{Node: n}.load(written)
				time.AfterFunc(200*time.Millisecond, func() {
					_ = os.WriteFile(sandbox.ConfDir+"/"+fixture.ProviderFile, []byte(ptpProvider), 0o644) // ADD reports a failure
				})
				startOnProvider(t, n, network, "web")
			})
		})
	}
}

func TestLaterPluginMissingIsRefusedBeforeAnySideEffect(t *testing.T) {
	eachLayout(t, func(t *testing.T, n layout) {
		n.InstallFake("provider")
		network := n.load(fixture.List("pods", "1.0.0", fixture.Plugin("provider"), fixture.Portmap))
		wantRefusal(t, n.Node, network, n.NewPod("web"), codeTryAgain, "portmap", sandbox.BinDir)
		if calls, err := fake.TakeCalls(); err != nil || len(calls) > 0 {
			t.Errorf("the provider got %d calls, error %v", len(calls), err)
		}
	})
}

func TestProviderThatWrapsBackstopIsRefused(t *testing.T) {
	eachLayout(t, func(t *testing.T, n layout) {
		n.InstallFake("multus")
		multus := fixture.List("multus", "1.0.0", fixture.Plugin("multus", `"delegates":[`+fixture.Backstop()+`]`))
		wantRefusal(t, n.Node, n.load(multus), n.NewPod("web"), codeInvalidConfig, "private")
	})
}

func TestProviderThatCallsBackIsRefused(t *testing.T) {
	eachLayout(t, func(t *testing.T, n layout) {
		n.InstallFake("provider")
		n.Must(fake.Set("provider", fake.Script{Delegate: []byte(fixture.Plugin("backstop"))}))
		n.WriteConf(fixture.ProviderFile, fakeProvider)
		network, pod := n.load(fakeProvider, `"timeouts":{"add":"20s","del":"20s"}`), n.NewPod("web")
		fixture.WantError(t, network.Add(pod), codeInvalidConfig, "private")
		onlyCall(t, n.Node, "ADD")
		n.Must(network.Del(pod))
		n.Must(n.Snapshot().Only("record", "debt", "lease", "process").Differs(nil))
	})
}

func TestProviderWhoseBinaryIsMissingFallsBack(t *testing.T) {
	eachLayout(t, func(t *testing.T, n layout) {
		network := n.load(ptpProvider)
		for name, damage := range map[string]fixture.Damage{
			"absent": os.Remove, "empty": fixture.Empty, "not-executable": fixture.NotExecutable,
			"other-machine": fixture.OtherMachine, "dangling-link": fixture.DanglingLink,
		} {
			installPTP(n.Node)
			damage.Apply(n.Node, "ptp")
			startOnBridge(t, n.Node, network, name)
		}
		installPTP(n.Node)
		startOnProvider(t, n.Node, network, "repaired")
	})
}

func TestProviderIsMissingUntilItsReadyFileExists(t *testing.T) {
	eachLayout(t, func(t *testing.T, n layout) {
		installPTP(n.Node)
		network := n.load(ptpProvider, `"readyFile":"/run/provider/ready"`)
		startOnBridge(t, n.Node, network, "early")
		n.WriteFile("/run/provider/ready", "")
		startOnProvider(t, n.Node, network, "web")
	})
}

// eachWay runs body with pods served by a provider, and with pods on the bridge.
func eachWay(t *testing.T, body func(t *testing.T, n *sandbox.Node, start starter)) {
	t.Run("bridge", func(t *testing.T) {
		fixture.Run(t, func(t *testing.T, n *sandbox.Node) { body(t, n, startOnBridge) })
	})
	t.Run("provider", func(t *testing.T) {
		fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
			installPTP(n)
			n.WriteConf(fixture.ProviderFile, ptpProvider)
			body(t, n, startOnProvider)
		})
	})
}

func TestRepeatedAddFailsAndRollsNothingBack(t *testing.T) {
	eachWay(t, func(t *testing.T, n *sandbox.Node, start starter) {
		network := n.Network(fixture.Backstop())
		pod := start(t, n, network, "web")
		running := n.Snapshot()
		if network.Add(pod) == nil {
			t.Fatal("the second ADD succeeded")
		}
		n.MustBeAsBefore(running)
		n.Must(network.Check(pod))
		fixture.Stop(t, network, pod)
		n.Must(n.Leases().Differs(nil))
	})
}

func TestRepeatedAddReplacesADeadAttachment(t *testing.T) {
	eachWay(t, func(t *testing.T, n *sandbox.Node, start starter) {
		network := n.Network(fixture.Backstop())
		pod := start(t, n, network, "web")
		n.Must(pod.Destroy())
		pod.NetNS = n.NewNetNS("cni-again")
		n.Must(network.Add(pod))
		n.Must(network.Check(pod))
		if leases := n.Leases(); len(leases) != 1 {
			t.Errorf("want one lease, got:\n%s", leases)
		}
	})
}

func TestRecordThatCannotBeWritten(t *testing.T) {
	for name, spoil := range map[string]func(fixture.Disk) error{
		"full":      fixture.Disk.Fill,
		"read-only": func(d fixture.Disk) error { return d.Remount(unix.MS_RDONLY) },
	} {
		t.Run(name, func(t *testing.T) {
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				n.Must(spoil(fixture.NewDisk(n, sandbox.StateDir)))
				refused := n.NewPod("early")
				fixture.WantError(t, fixture.Call("ADD", refused, fixture.Stdin()).Err, codeIO)
				n.Must(fixture.Call("DEL", refused, fixture.Stdin()).Err)

				installPTP(n)
				n.WriteConf(fixture.ProviderFile, ptpProvider)
				pod := n.NewPod("web")
				if answer := fixture.Call("ADD", pod, fixture.Stdin()); answer.Err != nil || answer.Stderr == "" {
					t.Fatalf("want success and a warning, got %+v", answer)
				}
				n.Must(fixture.Call("DEL", pod, fixture.Stdin()).Err)
				n.Must(n.Leases().Differs(nil))
			})
		})
	}
}
