package teardown_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/test/internal/binaries"
	"github.com/cni-backstop/backstop/test/internal/fake"
	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/need"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// bytesRead measures cost in a way that the machine's load does not change.
func bytesRead(t *testing.T, work func()) int {
	before, _ := traffic(t)
	work()
	after, _ := traffic(t)
	return after - before
}

func TestPassesGrowWithDebtsPlusPods(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.InstallFake(agent)
		n.WriteConf(fixture.ProviderFile, fixture.List("pods", "1.0.0", fixture.Plugin(agent)))
		network, shared, made := install(n, impatient), n.NewPod("shared"), 0
		pod := func(id string, name int) *sandbox.Pod {
			p := *shared
			p.ID, p.Name = fmt.Sprint(id, name), fmt.Sprint("web", name)
			return &p
		}
		// costs adds debts that each wait for a live pod of their name.
		costs := func(count int) map[string]int {
			for i := made; i < made+count; i++ {
				n.Must(errors.Join(network.Add(pod("old", i)), network.Add(pod("new", i))))
			}
			agentDown(n)
			for i := made; i < made+count; i++ {
				n.Must(network.Del(pod("old", i)))
			}
			agentUp(n)
			made += count
			lifetime := func() { fixture.Stop(t, network, fixture.Start(t, n, network, "other")) }
			return map[string]int{
				"reconcile": bytesRead(t, func() { reconcile(n) }), "the first DEL": bytesRead(t, lifetime),
				"the next DEL": bytesRead(t, lifetime), "forget": bytesRead(t, func() { ctl(n, "debts", "forget", "--all") }),
			}
		}
		few, many := costs(6), costs(54)
		for pass, most := range map[string]int{"reconcile": 12, "the first DEL": 12, "the next DEL": 2, "forget": 12} {
			if many[pass] > most*few[pass] {
				t.Errorf("with ten times the pods, %s reads %d bytes instead of %d", pass, many[pass], few[pass])
			}
		}
	})
}

func TestBootstrapReadsAStaleCacheOnce(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.InstallFake(agent)
		direct, network := n.Network(fixture.List("old", "1.0.0", fixture.Plugin(agent))), install(n, `"fallback":{"when":"bootstrap"}`)
		dead := fixture.Start(t, n, direct, "dead")
		n.Must(dead.Destroy())
		add := func() { fixture.Start(t, n, network, "web") }
		add()
		few := bytesRead(t, add)
		for i := range 1000 {
			n.WriteFile(fmt.Sprint(cacheEntry(direct, dead), i), n.ReadFile(cacheEntry(direct, dead)))
		}
		add()
		if many := bytesRead(t, add); many > 2*few {
			t.Errorf("ADD reads %d bytes instead of %d", many, few)
		}
		fixture.Start(t, n, direct, "live")
		fixture.WantError(t, network.Add(n.NewPod("web")), 11, "a provider has served")
	})
}

func TestAReplayThatHangsKeepsNoPodOut(t *testing.T) {
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		network := install(n, impatient, `"timeouts":{"del":"1h"}`)
		owe(t, n, network, "web")
		n.Must(fake.Set(agent, fixture.Failing(fake.Fault{Sleep: fake.Forever}, "DEL")))
		fixture.Calls(n, "DEL")
		path, err := binaries.Ctl()
		replayer := exec.Command(path, "reconcile")
		n.Must(errors.Join(err, replayer.Start()))
		for len(fixture.Calls(n, "DEL")) == 0 {
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(100 * time.Millisecond) // The fake notes a call before it reads its script.
		agentUp(n)
		successor := fixture.Start(t, n, network, "web")
		_ = replayer.Wait() // It reports the debt.
		fixture.Stop(t, network, successor)
	})
}

func TestTheSweepKeepsItsProofWhileIPTablesFails(t *testing.T) {
	need.Program(t, "iptables")
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		s := newScene(t, n, column{backstop: true}, "iptables", fault{})
		s.add()
		n.Uninstall(s.binaries...)
		mend := fixture.StandIn(t, n, "iptables", "exit 4")
		fixture.Stop(t, s.network, s.pod)
		if len(s.left().Only("lease")) != 1 {
			t.Fatal("the lease went before the rules of its address")
		}
		mend()
		reconcile(n)
		n.Must(s.left().Only("lease", "rule").Differs(nil))
	})
}

func TestAnOlderPodIsCleanedUpOnceTheStateDiskIsBack(t *testing.T) {
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		direct := n.Network(smallProvider)
		pod := fixture.Start(t, n, direct, "web")
		disk := fixture.NewDisk(n, sandbox.StateDir)
		n.Must(disk.Remount(unix.MS_RDONLY))
		agentDown(n)
		fixture.Stop(t, install(n, patient), pod)
		n.Must(disk.Remount(0))
		agentUp(n)
		reconcile(n)
		if _, err := os.Stat(cacheEntry(direct, pod)); err == nil {
			t.Error("the runtime's entry stays")
		}
	})
}
