// Command corpus runs ADD, CHECK and DEL for every CNI conf under a folder, once
// directly and once through Backstop, with recording stand-ins for the binaries.
// It exits with status 1 if a provider or the runtime could tell the difference.
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/containernetworking/cni/libcni"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"
	"github.com/google/go-cmp/cmp"

	"github.com/cni-backstop/backstop/test/internal/fake"
	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: corpus DIR")
		os.Exit(2)
	}
	fixture.Build()
	confs, err := readConfs(os.Args[1])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	n := sandbox.Enter()
	n.InstallBackstop()
	failed := 0
	for _, conf := range confs {
		if calls, err := compare(n, conf); err != nil {
			fmt.Printf("FAIL  %s: %v\n", conf.Path, err)
			failed++
		} else {
			fmt.Printf("ok    %s (%d calls)\n", conf.Path, calls)
		}
	}
	fmt.Printf("%d of %d confs behave the same through Backstop\n", len(confs)-failed, len(confs))
	if failed > 0 {
		os.Exit(1)
	}
}

type confFile struct{ Path, Content string }

// readConfs works from the current directory, which a node inherits even when
// it hides the folder's path, as it does for /etc/cni/net.d.
func readConfs(dir string) (confs []confFile, err error) {
	if !sandbox.Inside() {
		if err := os.Chdir(dir); err != nil {
			return nil, err
		}
	}
	err = filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(path)) {
			return err
		}
		content, err := os.ReadFile(path)
		confs = append(confs, confFile{path, string(content)})
		return err
	})
	if err == nil && len(confs) == 0 {
		err = fmt.Errorf("no .conf, .conflist or .json file under %s", dir)
	}
	return confs, err
}

// compare returns the number of calls that it compared.
func compare(n *sandbox.Node, conf confFile) (int, error) {
	provider, err := sandbox.ParseNetwork([]byte(conf.Content))
	if err != nil {
		return 0, err
	}
	if err := installStandIns(n, provider.List); err != nil {
		return 0, err
	}
	n.WriteConf(filepath.Base(conf.Path), conf.Content)
	defer n.RemoveConf(filepath.Base(conf.Path))

	pod := newPod(n)
	direct, err := live(provider.List, pod)
	if err != nil {
		return 0, fmt.Errorf("directly: %w", err)
	}
	through, err := live(n.Network(fixture.Backstop(`"fallback":{"when":"never"}`)).List, pod)
	if err != nil {
		return 0, fmt.Errorf("through Backstop: %w", err)
	}
	if diff := cmp.Diff(direct.result, through.result); diff != "" {
		return 0, fmt.Errorf("the results differ (-direct +through Backstop):\n%s", diff)
	}
	return len(direct.calls), fixture.SameCalls(direct.calls, through.calls)
}

func installStandIns(n *sandbox.Node, list *libcni.NetworkConfigList) error {
	for _, plugin := range list.Plugins {
		for _, name := range []string{plugin.Network.Type, plugin.Network.IPAM.Type} {
			switch {
			case name == "":
			case name == "backstop":
				return errors.New("this is a conf of Backstop, not of a provider")
			case name != filepath.Base(name) || !filepath.IsLocal(name) || name == ".":
				return fmt.Errorf("type %q is not a file name", name)
			default:
				n.InstallFake(name)
			}
		}
	}
	return nil
}

func newPod(n *sandbox.Node) *sandbox.Pod {
	pod := n.NewPod("web").WithHostPort(8080, 80).WithBandwidth(1_000_000)
	pod.Capabilities["io.kubernetes.cri.pod-annotations"] = map[string]string{"example.com/team": "a&b <c>"}
	pod.Capabilities["dns"] = map[string][]string{"Servers": {"10.96.0.10"}}
	return pod
}

// life is what both sides saw of a pod, from ADD to DEL.
type life struct {
	calls  []fake.Call
	result *types100.Result
}

func live(list *libcni.NetworkConfigList, pod *sandbox.Pod) (life, error) {
	ctx, cni := context.Background(), sandbox.CNI()
	var seen life
	raw, err := cni.AddNetworkList(ctx, list, pod.RuntimeConf())
	if err == nil {
		seen.result, err = types100.GetResult(raw)
	}
	if hasCheck, _ := version.GreaterThanOrEqualTo(list.CNIVersion, "0.4.0"); err == nil && hasCheck {
		err = cni.CheckNetworkList(ctx, list, pod.RuntimeConf())
	}
	err = errors.Join(err, cni.DelNetworkList(ctx, list, pod.RuntimeConf()))
	calls, errCalls := fake.TakeCalls()
	seen.calls = calls
	return seen, errors.Join(err, errCalls)
}
