package teardown_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/cni-backstop/backstop/test/internal/fake"
	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/need"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// traffic returns the bytes that this process and its finished children have
// read and written.
func traffic(t *testing.T) (read, written int) {
	counters, err := os.ReadFile("/proc/self/io")
	if err != nil {
		need.Skip(t, "needs a kernel with I/O accounting: %v", err)
	}
	if _, err := fmt.Sscanf(string(counters), "rchar: %d\nwchar: %d", &read, &written); err != nil {
		t.Fatal(err)
	}
	return read, written
}

func TestLargeBinaryIsCopiedOnceAndThenNotRead(t *testing.T) {
	const size, together = 100 << 20, 16
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		n.WriteConf(fixture.ProviderFile, fixture.List("pods", "1.0.0", fixture.Plugin(agent)))
		path := sandbox.BinDir + "/" + agent
		program := n.ReadFile(path)
		n.WriteFile(path, program+strings.Repeat("x", size-len(program)))
		network := install(n)

		var pods []*sandbox.Pod
		var group errgroup.Group
		for i := range together {
			pods = append(pods, n.NewPod("web-"+strconv.Itoa(i)))
		}
		_, start := traffic(t)
		for _, pod := range pods {
			group.Go(func() error { return network.Add(pod) })
		}
		n.Must(group.Wait())
		read, written := traffic(t)
		if written -= start; written < size || written > size*3/2 {
			t.Errorf("%d ADDs wrote %d MB, want one copy", together, written>>20)
		}

		pods = append(pods, fixture.Start(t, n, network, "steady"))
		if after, _ := traffic(t); after-read > 1<<20 {
			t.Errorf("a later ADD read %d MB", (after-read)>>20)
		}

		n.Uninstall(agent)
		for _, pod := range pods {
			fixture.Stop(t, network, pod)
		}
	})
}

// Providers dispatch on their own name, and link it to a versioned file that
// the next install overwrites in place.
func TestEachPodGetsTheCopyThatAttachedIt(t *testing.T) {
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		link, versioned := sandbox.BinDir+"/"+agent, sandbox.BinDir+"/versioned"
		n.Must(os.Rename(link, versioned))
		n.Must(os.Symlink("versioned", link))
		network, program := install(n), n.ReadFile(versioned)
		pods := map[string]*sandbox.Pod{}
		for _, version := range []string{"v1", "v2"} {
			n.WriteFile(versioned, program+version)
			pods[version] = fixture.Start(t, n, network, version)
		}
		n.Must(fixture.Empty(versioned))
		n.Uninstall("host-local")

		// A failed DEL keeps the copy around to be looked at.
		agentDown(n)
		for version, pod := range pods {
			fixture.Calls(n, "DEL")
			fixture.WantError(t, network.Del(pod), fixture.AgentDown.Code)
			call := fixture.Calls(n, "DEL")[0]
			dirs := filepath.SplitList(call.Env["CNI_PATH"])
			copied := n.ReadFile(filepath.Join(dirs[len(dirs)-1], agent))
			if call.Plugin != agent || dirs[0] != sandbox.BinDir || !strings.HasSuffix(copied, version) || n.ReadFile(call.Path) != copied {
				t.Errorf("the pod of %s got %s as %s, with CNI_PATH %v", version, call.Path, call.Plugin, dirs)
			}
		}
		agentUp(n)
		for _, pod := range pods {
			fixture.Stop(t, network, pod)
		}
	})
}

func TestRetainedCopiesServeOnlyDelAndOnlyWhenNeeded(t *testing.T) {
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		network := install(n, `"fallback":{"when":"never"}`)
		first, second := fixture.Start(t, n, network, "first"), fixture.Start(t, n, network, "second")
		fixture.Stop(t, network, first)
		if call := fixture.Calls(n, "DEL")[0]; filepath.Dir(call.Path) != sandbox.BinDir {
			t.Errorf("DEL ran %s while the binary is installed", call.Path)
		}
		n.Uninstall("ptp", "host-local", agent)
		fixture.WantError(t, network.Add(n.NewPod("third")), 11)
		n.Must(network.Del(n.NewPod("stranger")))
		if calls, err := fake.TakeCalls(); err != nil || len(calls) > 0 {
			t.Errorf("a copy ran for a pod that it did not attach: %+v, error %v", calls, err)
		}
		fixture.Stop(t, network, second)
	})
}

func TestFailureToRetainFailsNothing(t *testing.T) {
	runSmall(t, func(t *testing.T, n *sandbox.Node) {
		fixture.NewDisk(n, sandbox.StateDir)
		n.Must(os.Truncate(sandbox.BinDir+"/"+agent, 100<<20)) // more than the disk holds
		network := install(n)
		pod := fixture.Start(t, n, network, "web")
		n.Uninstall(agent)
		fixture.Stop(t, network, pod)
		wantDebts(t, n, pod)
		n.InstallFake(agent)
		reconcile(n)
	})
}
