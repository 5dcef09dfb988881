package lab_test

import (
	"os"
	"strings"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/lab"
)

func TestNodeIsCutOffFromTheMachine(t *testing.T) {
	node := lab.Start(t, lab.Options{})

	const probe = lab.ConfDir + "/lab-probe"
	node.WriteFile(t, probe, "node only")
	if got := node.Run(t, "cat", probe); got != "node only" {
		t.Errorf("the node reads %q from its own file", got)
	}
	if _, err := os.Stat(probe); err == nil {
		t.Errorf("%s reached the machine", probe)
	}
	if routes := node.Run(t, "ip", "route"); routes != "" {
		t.Errorf("the node has a way out:\n%s", routes)
	}

	node.RestartContainerd(t)
	if err := node.NetworkReady(); err == nil || !strings.Contains(err.Error(), "not initialized") {
		t.Errorf("the network of a node with no conf: %v, want it not initialized", err)
	}
}
