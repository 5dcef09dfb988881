package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/cni-backstop/backstop/pkg/shim"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// actAsPlugin makes this test program a multi-call binary.
func actAsPlugin() {
	if name := filepath.Base(os.Args[0]); name == "backstop" || name == "loopback" {
		os.Exit(shim.Run(shim.Process{Name: os.Args[0], Env: os.Environ(), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}))
	}
}

func TestInstallTakesAMultiCallBinary(t *testing.T) {
	onNode(t, func(t *testing.T, n *sandbox.Node) {
		if exec.Command(ctl, "install", "--plugin", ctl).Run() == nil {
			t.Fatal("a program of this module passes without the plugin in it")
		}
		n.InstallReference("ptp", "host-local")
		n.WriteConf("10-real.conflist", providerConf("real", "ptp", "10.1.0.0/24"))
		self, err := os.Executable()
		n.Must(err)
		n.Exec(ctl, "install", "--plugin", self)
		n.Must(lifetime(n.NewPod("web")))
		if n.Exec(ctl, "install"); n.ReadFile(loopback) != n.ReadFile(plugin) {
			t.Error("an upgrade leaves its copy as loopback")
		}
	})
}
