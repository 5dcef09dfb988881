package teardown_test

import (
	"os/exec"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/binaries"
	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

func TestADebtSparesAPodThatTookItsIDWithoutBackstop(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		conf := fixture.List("pods", "1.0.0", fixture.PTP)
		n.InstallReference("ptp", "host-local")
		n.WriteConf(fixture.ProviderFile, conf)
		old := fixture.Start(t, n, n.Network(fixture.Backstop()), "web")
		n.Reboot()

		again, direct := n.NewPod("web"), n.Network(conf)
		again.ID = old.ID
		n.Must(direct.Del(again))
		n.Must(direct.Add(again))
		n.Must(fixture.Call("GC", nil, fixture.Stdin()).Err)
		if leases, debts := n.Leases(), n.Snapshot().Only("debt"); len(leases) != 1 || len(debts) != 1 {
			t.Errorf("want the new pod's lease and the old one's debt, got %v and %v", leases, debts)
		}
	})
}

func TestReconcileFollowsANodeThatRestartedAsAContainer(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		ctl, err := binaries.Ctl()
		n.Must(err)
		n.WriteConf(fixture.BackstopFile, fixture.Backstop())
		call := func() error { return fixture.Call("GC", nil, fixture.Stdin()).Err }
		n.Must(n.NewNetNS("before-the-restart").Do(call))
		if fixture.Collect(exec.Command(ctl, "reconcile")).Err == nil {
			t.Fatal("reconcile ran outside the runtime's namespaces")
		}
		n.Must(call())
		n.Exec(ctl, "reconcile")
	})
}
