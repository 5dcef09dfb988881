package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	gocni "github.com/containerd/go-cni"
	"github.com/cri-o/ocicni/pkg/ocicni"
	"github.com/sirupsen/logrus"

	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

var nodesToTry = flag.Uint64("nodes", 60, "how many generated nodes TestNeverWorse tries with each runtime's library")

const servedLog = "/run/served"

// tracer is a plugin that notes whom it served as what, and with which capability.
const tracer = `#!/bin/sh
[ "$CNI_COMMAND" = VERSION ] && exec echo '{"cniVersion": "1.0.0", "supportedVersions": [%s]}'
conf=$(cat)
value() { echo "$conf" | grep -o "\"$1\":\"[^\"]*\"" | head -1 | cut -d'"' -f4; }
case $CNI_COMMAND in ADD | DEL)
	echo "$CNI_COMMAND ${0##*/} $(value name) $(value file) $(value cgroupPath)" >>` + servedLog + `
esac
[ "$CNI_COMMAND" != ADD ] || echo "{\"cniVersion\": \"$(value cniVersion)\", \"interfaces\": [{\"name\": \"eth0\", \"sandbox\": \"x\"}],
	\"ips\": [{\"version\": \"4\", \"address\": \"10.9.0.2/24\", \"interface\": 0}]}"
`

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// generatePlugins gives "sound" to every node, and each other plugin a random fate.
func generatePlugins(n *sandbox.Node, r *rand.Rand) {
	modern := fmt.Sprintf(tracer, `"0.3.1", "0.4.0", "1.0.0"`)
	for _, name := range []string{"sound", "a", "b"} {
		text, mode := modern, os.FileMode(0o755)
		switch fate := r.IntN(8); {
		case name == "sound":
		case fate == 0:
			continue
		case fate == 1:
			text = ""
		case fate == 2:
			mode = 0o644
		case fate == 3:
			text = fmt.Sprintf(tracer, `"0.3.1"`)
		case fate == 4:
			text = "#!/bin/sh\nexit 1\n"
		}
		n.Must(os.WriteFile(filepath.Join(sandbox.BinDir, name), []byte(text), mode))
	}
}

func generateConfs(n *sandbox.Node, r *rand.Rand) {
	for range 1 + r.IntN(4) {
		file := pick(r, "0", "00-a", "05-x", "1-k8s", "10-x", "100-crio", "87-podman", "99-z", "Z", "net", ".hidden")
		header := fmt.Sprintf(`"cniVersion": %q, %s`, pick(r, "0.3.1", "0.4.0", "1.0.0", "1.0.0"),
			pick(r, `"name": "one", `, `"name": "one", `, `"name": "two", `, `"name": "two", `, `"name": "three", `, `"name": "", `, ""))
		plugin := func() string {
			return fmt.Sprintf(`"type": %q, "file": %q, "capabilities": {"cgroupPath": %t}`, pick(r, "sound", "sound", "sound", "a", "b", "gone"), file, r.IntN(2) == 0)
		}
		list, single := "{"+header+`"plugins": [{`+plugin()+"}"+pick(r, "", "", ", {"+plugin()+"}")+"]}", "{"+header+plugin()+"}"
		conf := pick(r, [][2]string{
			{".conflist", list}, {".conflist", list}, {".conflist", list}, {".conflist", list}, {".conflist", list}, {".conf", single}, {".json", single},
			{".conf", list}, {".conflist", single}, {".conflist.bak", list}, {".conflist", list[:len(list)/2]}, {".conflist", ""},
			{".conflist", "\ufeff" + list}, {".conflist", "{" + header + `"plugins": []}`},
			{".conf", `{"cniVersion": "0.3.1", "type": "loopback"}`}, {".conf", "clusters: []\ncontexts: []\n"},
		}...)
		n.WriteConf(file+conf[0], conf[1])
	}
}

// A library loads its confs afresh for each call, as after a restart.
type library struct {
	// configure writes the runtime's files, and returns install's flags.
	configure func(n *sandbox.Node, defaultNetwork string) []string
	call      func(verb, dir, defaultNetwork string, pod *sandbox.Pod) error
}

var libraries = map[string]library{
	"go-cni": {
		configure: func(n *sandbox.Node, _ string) []string {
			n.WriteFile("/etc/containerd/config.toml", "version = 2")
			return nil
		},
		call: func(verb, dir, _ string, pod *sandbox.Pod) error {
			cni, err := gocni.New(gocni.WithPluginConfDir(dir), gocni.WithPluginDir([]string{sandbox.BinDir}))
			if err == nil {
				err = cni.Load(gocni.WithDefaultConf)
			}
			if err != nil {
				return err
			}
			options := []gocni.NamespaceOpts{
				gocni.WithCapabilityCgroupPath("/pods"), gocni.WithLabels(map[string]string{"K8S_POD_NAMESPACE": pod.Namespace, "K8S_POD_NAME": pod.Name}),
			}
			if verb == "DEL" {
				return cni.Remove(context.Background(), pod.ID, string(pod.NetNS), options...)
			}
			_, err = cni.Setup(context.Background(), pod.ID, string(pod.NetNS), options...)
			return err
		},
	},
	"ocicni": {
		configure: func(n *sandbox.Node, defaultNetwork string) []string {
			n.WriteFile("/etc/crio/crio.conf.d/95-site.conf", fmt.Sprintf("[crio.network]\ncni_default_network = %q", defaultNetwork))
			return []string{"--runtime-conf-dir", privateDir, "--configure-runtime"}
		},
		call: func(verb, dir, defaultNetwork string, pod *sandbox.Pod) error {
			cni, err := ocicni.InitCNINoInotify(defaultNetwork, dir, "", sandbox.BinDir)
			if err != nil {
				return err
			}
			network := ocicni.PodNetwork{
				Name: pod.Name, Namespace: pod.Namespace, ID: pod.ID, NetNS: string(pod.NetNS),
				RuntimeConfig: map[string]ocicni.RuntimeConfig{cni.GetDefaultNetworkName(): {CgroupPath: "/pods"}},
			}
			if verb == "DEL" {
				return cni.TearDownPod(network)
			}
			if _, err = cni.SetUpPod(network); err == nil {
				_, err = cni.GetPodNetworkStatus(network)
			}
			return err
		},
	},
}

// TestNeverWorse holds that whatever starts and stops a pod without Backstop does
// so with it, through the same plugins and conf: also a pod that is older than
// the install, and one that outlives the uninstall.
func TestNeverWorse(t *testing.T) {
	logrus.SetOutput(io.Discard)
	for name, lib := range libraries {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(t *testing.T, n *sandbox.Node) {
				var worked uint64
				for seed := range *nodesToTry {
					if neverWorse(t, n, lib, seed) {
						worked++
					}
				}
				if t.Logf("%d of %d nodes ran pods without Backstop", worked, *nodesToTry); worked < *nodesToTry/10 {
					t.Error("too few to show anything")
				}
			})
		})
	}
}

func neverWorse(t *testing.T, n *sandbox.Node, lib library, seed uint64) (worked bool) {
	for _, dir := range []string{"/etc/cni", "/etc/crio", "/opt/cni", "/var/lib/cni"} {
		n.Must(os.RemoveAll(dir))
	}
	n.Must(os.MkdirAll(sandbox.BinDir, 0o755))
	r := rand.New(rand.NewPCG(seed, 0))
	generatePlugins(n, r)
	generateConfs(n, r)
	dir, named := sandbox.ConfDir, pick(r, "", "", "", "one", "two")
	flags := lib.configure(n, named)
	node := n.Exec("sh", "-c", "ls -l /opt/cni/bin; cd /etc/cni/net.d; grep -r ''; true")

	call := func(verb string, pod *sandbox.Pod) (string, error) {
		n.WriteFile(servedLog, "")
		err := lib.call(verb, dir, named, pod)
		return n.ReadFile(servedLog), err
	}
	control := n.NewPod("control")
	want := map[string]string{}
	var addErr, delErr error
	want["ADD"], addErr = call("ADD", control)
	want["DEL"], delErr = call("DEL", control)
	if n.Must(control.Destroy()); errors.Join(addErr, delErr) != nil || want["ADD"] == "" {
		return false
	}
	same := func(verb string, pod *sandbox.Pod) {
		if got, err := call(verb, pod); err != nil || got != want[verb] {
			t.Fatalf("seed %d, default network %q: %s of the %s pod ran\n%s(error %v), and without Backstop\n%son this node:\n%s",
				seed, named, verb, pod.Name, got, err, want[verb], node)
		}
	}
	run := func(args ...string) {
		if out, err := exec.Command(ctl, args...).CombinedOutput(); err != nil {
			t.Fatalf("seed %d: %s: %v\n%s\non this node:\n%s", seed, args[0], err, out, node)
		}
	}

	older, newer, last := n.NewPod("older"), n.NewPod("newer"), n.NewPod("last")
	same("ADD", older)
	run(append([]string{"install"}, flags...)...)
	wasDir, wasNamed := dir, named
	if flags != nil {
		dir, named = crioSetting(n, "network_dir"), crioSetting(n, "cni_default_network")
	}
	same("ADD", newer)
	same("DEL", newer)
	same("DEL", older)
	same("ADD", last)
	run("uninstall")
	dir, named = wasDir, wasNamed
	same("DEL", last)
	n.Must(errors.Join(older.Destroy(), newer.Destroy(), last.Destroy()))
	return true
}

// crioSetting returns the word of the last drop-in.
func crioSetting(n *sandbox.Node, key string) string {
	all := regexp.MustCompile(key+` = "(.*)"`).FindAllStringSubmatch(n.Exec("sh", "-c", "LC_ALL=C; tail /etc/crio/crio.conf.d/*"), -1)
	return strings.TrimSpace(all[len(all)-1][1])
}
