package teardown_test

import (
	"os"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/need"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// The faults of the table that can also hit a pod on the bridge.
func TestFaultsOnTheBridge(t *testing.T) {
	for name, happen := range map[string]func(*scene){
		"binaries removed": damaged(os.Remove, "portmap", "bandwidth"),
		"namespace absent": namespaceGone,
		"plain file":       func(s *scene) { namespaceGone(s); s.WriteFile(string(s.pod.NetNS), "") },
		"record empty": func(s *scene) {
			others := records(s)
			s.add()
			for _, path := range sandbox.Snapshot(records(s)).Minus(others) {
				s.Must(fixture.Empty(path))
			}
		},
		"forgotten until GC": forgottenUntilGC,
	} {
		t.Run(name, func(t *testing.T) {
			need.Program(t, "iptables")
			fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
				network := install(n, patient)
				s := &scene{Node: n, column: columns[1], t: t, outside: n.Outside(sandbox.IPv4), binaries: []string{"portmap", "bandwidth"}}
				s.provider, s.network, s.finish = network, network, s.retryDel
				s.installProvider()
				s.startBystander()
				s.pod = s.newPod()
				happen(s)
				if got := s.outcome(); got != clean {
					t.Errorf("outcome: %s", got)
				}
			})
		})
	}
}
