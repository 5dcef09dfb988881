package plugin_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

func TestWrongSettingFailsAddByNameAndNeverDel(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		installPTP(n)
		n.WriteConf(fixture.ProviderFile, ptpProvider)
		for setting, key := range map[string]string{
			`"confDir":7`:                                          "confDir",
			`"stateDir":7`:                                         "stateDir",
			`"binDirs":"/opt"`:                                     "binDirs",
			`"delegate":"ptp"`:                                     "delegate",
			`"delegate":{"plugins":[]}`:                            "delegate",
			`"timeouts":{"add":"soon"}`:                            "timeouts.add",
			`"timeouts":{"del":"-1s"}`:                             "timeouts.del",
			`"timeouts":{"check":"1s"}`:                            "timeouts.check",
			`"fallback":{"when":"always"}`:                         "fallback.when",
			`"fallback":{"hold":60}`:                               "fallback.hold",
			`"fallback":{"pods":["a/["]}`:                          "fallback.pods",
			`"fallback":{"subnets":["10.0.0.0/33"]}`:               "fallback.subnets",
			`"fallback":{"subnets":["10.0.0.0/24","10.1.0.0/24"]}`: "fallback.subnets",
			`"fallback":{"bridge":"far-too-long-for-a-link"}`:      "fallback.bridge",
			`"fallback":{"mtu":-1}`:                                "fallback.mtu",
			`"fallback":{"subnet":"10.0.0.0/24"}`:                  "fallback.subnet",
			`"teardown":{"retain":"yes"}`:                          "teardown.retain",
			`"teardown":{"patients":"1s"}`:                         "teardown.patients",
		} {
			t.Log(setting)
			pod := fixture.Start(t, n, n.Network(fixture.Backstop()), "running")
			wrong := n.Network(fixture.Backstop(setting))
			fixture.WantError(t, wrong.Add(n.NewPod("new")), codeInvalidConfig, key)
			fixture.Stop(t, wrong, pod)
			n.Must(n.Snapshot().Only("lease", "record").Differs(nil))
		}
	})
}

func TestBadCallGetsACNIError(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		pod, before := n.NewPod("web"), n.Snapshot()
		fixture.WantError(t, fixture.Call("ADD", pod, "{").Err, codeDecoding)
		fixture.WantError(t, fixture.Call("ADD", nil, fixture.Stdin()).Err, codeEnvironment, "CNI_CONTAINERID")
		fixture.WantError(t, fixture.Call("RESET", pod, fixture.Stdin()).Err, codeEnvironment)
		fixture.WantError(t, fixture.Call("ADD", pod, `{"name":"../up","type":"backstop"}`).Err, codeInvalidConfig)
		pod.ID = "../up"
		fixture.WantError(t, fixture.Call("ADD", pod, fixture.Stdin()).Err, codeEnvironment)
		n.MustBeAsBefore(before)
	})
}

func TestDiscovery(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		n.InstallFake("provider", "loopback")
		named := func(name string) string { return fixture.List(name, "1.0.0", fixture.Plugin("provider")) }
		n.WriteConf(fixture.BackstopFile, fixture.Backstop())
		n.WriteConf("01-second-backstop.conflist", fixture.List("other", "1.0.0", fixture.Entry(), fixture.Portmap))
		n.WriteConf("02-loopback.conf", `{"cniVersion":"1.0.0","name":"lo","type":"loopback"}`)
		n.WriteConf("03-old.conflist.cilium_bak", named("renamed"))
		n.WriteConf("04-folder.conflist/inner.conflist", named("nested"))
		n.WriteConf("10-Z.json", `{"cniVersion":"1.0.0","name":"bytewise-first","type":"provider"}`)
		n.WriteConf("10-a.conflist", named("a"))
		n.WriteConf("9-b.conflist", named("b"))
		n.WriteFile("/run/confs/10-c.conflist", named("c"))
		for setting, want := range map[string]string{
			``:                               `"bytewise-first" "1.0.0"`,
			`"provider":"10-a.conflist"`:     `"a" "1.0.0"`,
			`"provider":"b"`:                 `"b" "1.0.0"`,
			`"confDir":"/run/confs"`:         `"c" "1.0.0"`,
			`"delegate":{"type":"provider"}`: `"backstop" "1.1.0"`,
			`"delegate":{"name":"d","cniVersion":"0.4.0","type":"provider"}`: `"d" "0.4.0"`,
		} {
			network := n.Network(fixture.Backstop(setting))
			fixture.Stop(t, network, fixture.Start(t, n, network, "web"))
			stdin := onlyCall(t, n, "ADD").Stdin
			if got := member(n, stdin, "name") + " " + member(n, stdin, "cniVersion"); got != want {
				t.Errorf("with %s the provider is %s, want %s", setting, got, want)
			}
		}
		startOnBridge(t, n, n.Network(fixture.Backstop(`"provider":"absent"`)), "pinned")
		startOnBridge(t, n, n.Network(fixture.Backstop(`"confDir":"/run/absent"`)), "no-folder")
	})
}

func TestBinDirsAreSearchedLastAndPassedOn(t *testing.T) {
	fixture.Run(t, func(t *testing.T, n *sandbox.Node) {
		const extra = "/run/extra"
		n.InstallFake("provider")
		n.WriteConf(fixture.ProviderFile, fakeProvider)
		n.Must(os.Mkdir(extra, 0o755))
		n.Must(os.WriteFile(extra+"/provider", []byte(n.ReadFile(sandbox.BinDir+"/provider")), 0o755))
		network := n.Network(fixture.Backstop(`"binDirs":["` + extra + `"]`))
		for _, dir := range []string{sandbox.BinDir, extra} {
			fixture.Start(t, n, network, "web")
			if call := onlyCall(t, n, "ADD"); filepath.Dir(call.Path) != dir || call.Env["CNI_PATH"] != sandbox.BinDir+":"+extra {
				t.Errorf("%s ran with CNI_PATH=%s, want the one in %s", call.Path, call.Env["CNI_PATH"], dir)
			}
			n.Must(os.Remove(dir + "/provider"))
		}
	})
}

// Records hold provider confs, which can carry tokens.
func TestStateStaysInAPrivateStateDir(t *testing.T) {
	eachWay(t, func(t *testing.T, n *sandbox.Node, start starter) {
		start(t, n, n.Network(fixture.Backstop(`"stateDir":"/var/lib/elsewhere"`)), "web")
		info, err := os.Stat("/var/lib/elsewhere")
		n.Must(err)
		if info.Mode().Perm() != 0o700 {
			t.Errorf("stateDir has mode %s", info.Mode())
		}
		if _, err := os.Stat(sandbox.StateDir); err == nil {
			t.Error("the default stateDir was made too")
		}
		cached, err := os.ReadDir(sandbox.CacheDir)
		if err != nil || len(cached) != 1 || !strings.HasPrefix(cached[0].Name(), "backstop-") {
			t.Errorf("want only the runtime's own entry in its cache, got %v, error %v", cached, err)
		}
	})
}
