package teardown_test

import (
	"os"
	"slices"
	"strings"

	"github.com/cni-backstop/backstop/test/internal/fake"
	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// nameReused has a provider that keys its ledger by pod name, and cannot delete
// until the next pod of that name is running.
func nameReused(s *scene) {
	s.Must(fake.Set(agent, fake.Script{KeyByPodName: true}))
	s.add()
	script := fixture.Failing(fixture.AgentDown, "DEL")
	script.KeyByPodName = true
	s.script(script)
	s.abandon()
}

// addressReused leaves the DEL of the firewall plugin undone, which finds its
// rules by address, until the next pod has that address.
func addressReused(s *scene) {
	s.add()
	// A retained copy would do the DEL in time.
	s.Must(os.RemoveAll(sandbox.StateDir + "/retained"))
	s.damage(os.Remove, s.binaries...)
	s.abandon()
	s.installProvider()
}

// abandon is one DEL, after which the pod's namespace goes. Without Backstop,
// an operator has to free the address.
func (s *scene) abandon() {
	if err := s.network.Del(s.pod); s.backstop {
		s.Must(err)
		wantDebts(s.t, s.Node, s.pod)
	} else {
		s.Must(os.Remove("/var/lib/cni/networks/pods/" + s.pod.IPs[0].String()))
	}
	s.Must(s.pod.Destroy())
	s.pod.NetNS = ""
}

// lateDel starts a successor, and then lets the first pod's DEL go through: as
// a replay, or without Backstop as the runtime's retry.
func lateDel(s *scene) string {
	old, leftovers := s.pod, s.Snapshot()
	successor := s.newPod().WithHostPort(podPort+1, fixture.Port)
	if !slices.Contains(fixture.Ledger(s.Node, agent), "web") {
		// With the same name, ADD would settle the debt first.
		successor.Name = "other"
	}
	s.Must(s.network.Add(successor))
	if successor.IPs[0] != old.IPs[0] {
		s.t.Fatalf("the successor got %s, not %s", successor.IPs[0], old.IPs[0])
	}
	fixture.Serve(s.t, successor.NetNS)
	needed := s.successorNeeds(successor, leftovers)

	for _, repair := range s.repairs {
		repair()
	}
	if s.backstop {
		s.t.Log(reconcile(s.Node))
	}
	s.Must(s.network.Del(old))
	if lost := needed.Minus(s.successorNeeds(successor, leftovers)); len(lost) > 0 {
		s.t.Logf("the live pod lost:\n%s", lost)
		return "harms the new pod"
	}
	if !s.backstop {
		return "spares the new pod"
	}
	fixture.MustConnect(s.t, s.outside, sandbox.NodeIPv4, podPort+1)
	fixture.Stop(s.t, s.network, successor)
	s.repairAndReconcile()
	return debt
}

// successorNeeds lists what a pod added to the node, with the firewall's rules
// for its address, which it may have inherited, and its ledger entry.
func (s *scene) successorNeeds(pod *sandbox.Pod, leftovers sandbox.Snapshot) sandbox.Snapshot {
	leftovers = slices.DeleteFunc(slices.Clone(leftovers), func(line string) bool { return strings.Contains(line, "-A CNI-FORWARD") })
	needs := s.Snapshot().Minus(leftovers).Only("link", "lease", "rule")
	for _, key := range fixture.Ledger(s.Node, agent) {
		if key == pod.ID || key == pod.Name {
			needs = append(needs, "ledger "+key)
		}
	}
	return needs
}
