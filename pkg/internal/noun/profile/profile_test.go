package profile

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
)

func chain(t *testing.T, network, plugins string) *conflist.List {
	t.Helper()
	list, err := conflist.Parse([]byte(`{"cniVersion":"1.0.0","name":"`+network+`","plugins":[`+plugins+`]}`), conflist.Defaults{})
	if err != nil {
		t.Fatal(err)
	}
	return list
}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// expect leaves out what other tests cover: freed, and CachedLateDel where it has no meaning.
func expect(t *testing.T, got, want Profile) {
	t.Helper()
	got.freed = ""
	if got.CacheDir == "" {
		got.CachedLateDel = Frees
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

const multusCache = "/var/lib/cni/multus"

var (
	bridgeAndIPAM = []string{"bridge", "host-local"}
	nodename      = []sign{{file: "/var/lib/calico/nodename"}}
	ciliumSocket  = sign{socket: "/var/run/cilium/cilium.sock"}
	ipamd         = sign{socket: "/var/run/aws-node/ipamd.sock", port: 50051}
	ovnSocket     = sign{socket: "/var/run/ovn-kubernetes/cni/ovn-cni-server.sock"}
	multusSocket  = sign{socket: "/run/multus/multus.sock"}
	subnetEnv     = sign{file: "/run/flannel/subnet.env"}
)

func TestEachProvider(t *testing.T) {
	cases := []struct {
		network, plugin string
		want            Profile
	}{
		{"n", `{"type":"calico","ipam":{"type":"calico-ipam"},"policy":{"type":"k8s"}}`, Profile{Name: "Calico", signs: nodename}},
		{"n", `{"type":"calico","ipam":{"type":"host-local","subnet":"usePodCidr"}}`, Profile{Name: "Canal", signs: nodename}},
		{"n", `{"type":"cilium-cni"}`, Profile{Name: "Cilium", DelTime: 48 * time.Second, signs: []sign{ciliumSocket}}},
		{"n", `{"type":"flannel"}`, Profile{Name: "flannel", Calls: bridgeAndIPAM, signs: []sign{subnetEnv}}},
		{"n", `{"type":"weave-net"}`, Profile{Name: "Weave Net", signs: []sign{{port: 6784}}}},
		{"n", `{"type":"bridge","bridge":"kube-bridge","ipam":{"type":"host-local"}}`, Profile{Name: "kube-router", signs: []sign{{awaitsRange: true}}}},
		{"n", `{"type":"aws-cni"}`, Profile{Name: "AWS VPC CNI", ByPodName: true, NoPrevResult: true, SwallowsErrors: true, signs: []sign{ipamd}}},
		{"n", `{"type":"azure-vnet","ipam":{"type":"azure-cns"}}`, Profile{Name: "Azure CNI with CNS", ByPodName: true, signs: []sign{{port: 10090}}}},
		{"n", `{"type":"azure-vnet","ipam":{"type":"azure-vnet-ipam"}}`, Profile{Name: "Azure CNI", ByPodName: true}},
		{"n", `{"type":"antrea","ipam":{"type":"host-local"}}`, Profile{Name: "Antrea", signs: []sign{{socket: "/var/run/antrea/cni.sock"}}}},
		{"kindnet", `{"type":"ptp","ipam":{"type":"host-local"}}`, Profile{Name: "kind's kindnet"}},
		{"kindnet", `{"type":"cni-kindnet"}`, Profile{Name: "kindnet", LateDel: FreesNothing, FreshNamespace: true}},
		{"n", `{"type":"ovn-k8s-cni-overlay","ipam":{}}`, Profile{Name: "OVN-Kubernetes", LateDel: FailsForEver, FreshNamespace: true, NoPrevResult: true, signs: []sign{ovnSocket}}},
		{"n", `{"type":"kube-ovn"}`, Profile{Name: "Kube-OVN", ByPodName: true, LateDel: FreesNothing, FreshNamespace: true, signs: []sign{{socket: "/run/openvswitch/kube-ovn-daemon.sock"}}}},
		{"n", `{"type":"multus"}`, Profile{Name: "Multus", Calls: bridgeAndIPAM, ByPodName: true, LateDel: FreesNothing, CacheDir: multusCache}},
		{"n", `{"type":"multus-shim"}`, Profile{Name: "thick Multus", ByPodName: true, SwallowsErrors: true, signs: []sign{multusSocket}}},
	}
	var tested []string
	for _, c := range cases {
		tested = append(tested, c.want.Name)
		t.Run(c.want.Name, func(t *testing.T) {
			expect(t, Of(chain(t, c.network, c.plugin), ""), c.want)
			expect(t, Of(chain(t, c.network, c.plugin+`,{"type":"portmap"},{"type":"istio-cni","ipam":{}}`), ""), c.want)
		})
	}
	for _, r := range table {
		if !slices.Contains(tested, r.Name) {
			t.Errorf("%s has no test case", r.Name)
		}
	}
}

func TestChainsTakeTheCarefulValue(t *testing.T) {
	expect(t, Of(nil, ""), Profile{ByPodName: true})
	expect(t, Of(&conflist.List{}, ""), Profile{ByPodName: true})
	for plugins, want := range map[string]Profile{
		`{"type":"novel"}`: {ByPodName: true, Calls: bridgeAndIPAM},
		`{"type":"novel","ipam":{"type":"host-local"}}`: {ByPodName: true},
		`{"type":"portmap"}`:                            {},
		`{"type":"bridge","bridge":"cni0","ipam":{"type":"host-local"}},{"type":"firewall"}`: {},
		`{"type":"ptp","ipam":{"type":"static"}}`:                                            {},
		`{"type":"macvlan","ipam":{"type":"whereabouts"}}`:                                   {},
		`{"type":"ptp","ipam":{"type":"novel"}}`:                                             {ByPodName: true},
		`{"type":"ptp","ipam":{"type":"host-local"}},{"type":"novel"}`:                       {ByPodName: true},
		`{"type":"flannel","delegate":{"type":"novel"}}`:                                     {Name: "flannel", ByPodName: true, Calls: bridgeAndIPAM, signs: []sign{subnetEnv}},
		`{"type":"cni-kindnet"},{"type":"novel"}`:                                            {Name: "kindnet", ByPodName: true, LateDel: FreesNothing},
		`{"type":"calico","ipam":7,"nodename_file":[]}`:                                      {Name: "Calico", signs: nodename},
		`{"type":"aws-cni"},{"type":"cilium-cni"}`: {
			Name: "AWS VPC CNI", ByPodName: true, NoPrevResult: true, SwallowsErrors: true, DelTime: 48 * time.Second, signs: []sign{ipamd, ciliumSocket},
		},
	} {
		t.Run(plugins, func(t *testing.T) { expect(t, Of(chain(t, "n", plugins), ""), want) })
	}
}

func TestSeesThroughMultus(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "00-backstop.conflist"), `{"name":"pods","plugins":[{"type":"backstop"}]}`)
	write(t, filepath.Join(dir, "01-multus.conf"), `{"name":"self","type":"multus-shim","clusterNetwork":"self"}`)
	write(t, filepath.Join(dir, "05-broken.conflist"), `{`)
	write(t, filepath.Join(dir, "08-ovn.conf"), `{"name":"ovn","type":"ovn-k8s-cni-overlay"}`)
	write(t, filepath.Join(dir, "10-calico.conflist"), `{"name":"pods","plugins":[{"type":"calico","ipam":{"type":"calico-ipam"}},{"type":"portmap"}]}`)
	thick := Profile{Name: "thick Multus", ByPodName: true, SwallowsErrors: true, signs: []sign{multusSocket}}
	calico := Profile{
		Name: "Calico through thick Multus", Calls: []string{"calico", "calico-ipam", "portmap"},
		ByPodName: true, SwallowsErrors: true, signs: []sign{multusSocket, nodename[0]},
	}
	for plugin, want := range map[string]Profile{
		`{"type":"multus-shim","clusterNetwork":"/host/etc/cni/net.d/10-calico.conflist"}`: calico,
		`{"type":"multus-shim","clusterNetwork":"pods"}`:                                   calico,
		`{"type":"multus-shim","clusterNetwork":"/host/00-backstop.conflist"}`:             thick,
		`{"type":"multus-shim","clusterNetwork":"/host/05-broken.conflist"}`:               thick,
		`{"type":"multus-shim","clusterNetwork":"self"}`:                                   thick,
		`{"type":"multus-shim","clusterNetwork":"elsewhere"}`:                              thick,
		`{"type":"multus-shim","delegates":[7,null,{"type":"backstop"}]}`:                  thick,
		`{"type":"multus-shim","clusterNetwork":"ovn"}`: {
			Name: "OVN-Kubernetes through thick Multus", Calls: []string{"ovn-k8s-cni-overlay"},
			ByPodName: true, LateDel: FreesNothing, NoPrevResult: true, SwallowsErrors: true, signs: []sign{multusSocket, ovnSocket},
		},
		`{"type":"multus","delegates":[{"type":"backstop"},{"plugins":[{"type":"cilium-cni"}]}]}`: {
			Name: "Cilium through Multus", Calls: []string{"bridge", "cilium-cni", "host-local"},
			ByPodName: true, LateDel: FreesNothing, DelTime: 48 * time.Second, CacheDir: multusCache, signs: []sign{ciliumSocket},
		},
		`{"type":"multus","cniDir":"/data","delegates":[{"type":"cni-kindnet","ipam":{"type":"../x"}}]}`: {
			Name: "kindnet through Multus", Calls: []string{"bridge", "cni-kindnet", "host-local"},
			ByPodName: true, LateDel: FreesNothing, CacheDir: "/data", CachedLateDel: FreesNothing,
		},
	} {
		t.Run(plugin, func(t *testing.T) { expect(t, Of(chain(t, "n", plugin), dir), want) })
	}
}

func TestHasFreed(t *testing.T) {
	const (
		pinned  = "opening netns pinned at : open : no such file or directory"
		noAgent = "unable to connect to Cilium agent: dial unix /var/run/cilium/cilium.sock: connect: no such file or directory"
		multus  = `{"type":"multus","delegates":[{"type":"cilium-cni"}]}`
	)
	for _, c := range []struct {
		plugins, message string
		want             bool
	}{
		{`{"type":"cilium-cni"},{"type":"portmap"}`, pinned, true},
		{`{"type":"cilium-cni"}`, noAgent, false},
		{`{"type":"cilium-cni"}`, "", false},
		{`{"type":"novel"}`, pinned, false},
		{`{"type":"ptp"},{"type":"cilium-cni"}`, pinned, false}, // ptp's DEL has not run.
		{multus, "errors: " + pinned, true},
		{multus, strings.Join([]string{"errors: macvlan failed", pinned}, " / "), false},
	} {
		if got := Of(chain(t, "n", c.plugins), "").HasFreed(c.message); got != c.want {
			t.Errorf("%s: HasFreed(%q) = %v", c.plugins, c.message, got)
		}
	}
}
