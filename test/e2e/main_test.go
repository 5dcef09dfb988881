//go:build e2e

// Package e2e replays the incidents that Backstop exists for on real
// Kubernetes, Nomad and podman. Run it with `make e2e`.
package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/binaries"
	"github.com/cni-backstop/backstop/test/internal/lab"
)

var (
	runtimes = flag.String("runtimes", "containerd1.6 containerd2", "the runtimes to test, as .ci/e2e-deps names them")

	repository, referenceDir, fakeProvider string
)

func TestMain(m *testing.M) {
	for path, find := range map[*string]func() (string, error){
		&repository: binaries.Root, &referenceDir: binaries.Reference, &fakeProvider: binaries.Fake,
	} {
		var err error
		if *path, err = find(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	os.Exit(m.Run())
}

func inRepository(path ...string) string {
	return filepath.Join(append([]string{repository}, path...)...)
}

func toolDir() string { return inRepository(".cache/e2e/kube/bin") }

// TestKubernetes gives each scenario its own nodes and namespace in one cluster.
// Most of a scenario is waiting for the kubelet, so they run side by side.
func TestKubernetes(t *testing.T) {
	t.Parallel()
	cluster := lab.StartCluster(t, toolDir())
	for flavour := range strings.FieldsSeq(*runtimes) {
		for _, scenario := range []struct {
			name string
			run  func(*site)
		}{
			{"no-conf", noConf},
			{"absent-weave", absentWeave},
			{"uninstalled-provider", uninstalledProvider},
			{"faulty-installer", faultyInstaller},
			{"provider-agent-down", providerAgentDown},
			{"provider-upgrade", providerUpgrade},
			{"two-nodes", twoNodes},
			{"chart", chartLifecycle},
		} {
			t.Run(flavour+"/"+scenario.name, func(t *testing.T) {
				t.Parallel()
				scenario.run(newSite(t, cluster, flavour, scenario.name+"-"+strings.NewReplacer("containerd", "c", ".", "").Replace(flavour)))
			})
		}
	}
}
