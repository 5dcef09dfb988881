package plugin_test

import (
	"context"
	"errors"
	"path/filepath"

	gocni "github.com/containerd/go-cni"
	"github.com/cri-o/ocicni/pkg/ocicni"

	"github.com/cni-backstop/backstop/test/internal/fixture"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

// runtime is a library's view of a network.
type runtime interface {
	Add(*sandbox.Pod) error
	Check(*sandbox.Pod) error
	Del(*sandbox.Pod) error
}

// What every runtime asks for, each in its own spelling.
const (
	hostPort = 8080
	bitRate  = 8_000_000
	bitBurst = bitRate / 10
)

var annotations = map[string]string{"example.com/team": "a&b <c>"}

// runtimes load the first conf in the conf folder.
var runtimes = map[string]func(n *sandbox.Node) runtime{
	"libcni": loadLibcni,
	"go-cni": loadContainerd,
	"ocicni": loadCRIO,
}

type libcniRuntime struct{ sandbox.Network }

func loadLibcni(n *sandbox.Node) runtime {
	files, err := filepath.Glob(sandbox.ConfDir + "/*")
	n.Must(err)
	return libcniRuntime{n.Network(n.ReadFile(files[0]))}
}

func (r libcniRuntime) Add(p *sandbox.Pod) error {
	p.Capabilities["io.kubernetes.cri.pod-annotations"] = annotations
	return r.Network.Add(p.WithHostPort(hostPort, fixture.Port).WithBandwidth(bitRate))
}

type containerdRuntime struct{ gocni.CNI }

func loadContainerd(n *sandbox.Node) runtime {
	cni, err := gocni.New(gocni.WithPluginConfDir(sandbox.ConfDir), gocni.WithPluginDir([]string{sandbox.BinDir}))
	n.Must(err)
	n.Must(cni.Load(gocni.WithDefaultConf))
	return containerdRuntime{cni}
}

func (containerdRuntime) options(p *sandbox.Pod) []gocni.NamespaceOpts {
	labels := map[string]string{}
	for _, arg := range p.RuntimeConf().Args {
		labels[arg[0]] = arg[1]
	}
	return []gocni.NamespaceOpts{
		gocni.WithLabels(labels),
		gocni.WithCapabilityPortMap([]gocni.PortMapping{{HostPort: hostPort, ContainerPort: fixture.Port, Protocol: "tcp"}}),
		gocni.WithCapabilityBandWidth(gocni.BandWidth{IngressRate: bitRate, IngressBurst: bitBurst, EgressRate: bitRate, EgressBurst: bitBurst}),
		gocni.WithCapabilityDNS(gocni.DNS{Servers: []string{"10.96.0.10"}}),
		gocni.WithCapabilityCgroupPath("/kubepods/" + p.UID),
		gocni.WithCapability("io.kubernetes.cri.pod-annotations", annotations),
	}
}

func (r containerdRuntime) Add(p *sandbox.Pod) error {
	result, err := r.Setup(context.Background(), p.ID, string(p.NetNS), r.options(p)...)
	if err == nil && len(result.Interfaces[p.IfName].IPConfigs) == 0 {
		return errors.New("containerd would find no address on " + p.IfName)
	}
	return err
}

func (r containerdRuntime) Check(p *sandbox.Pod) error {
	return r.CNI.Check(context.Background(), p.ID, string(p.NetNS), r.options(p)...)
}

func (r containerdRuntime) Del(p *sandbox.Pod) error {
	return r.Remove(context.Background(), p.ID, string(p.NetNS), r.options(p)...)
}

type crioRuntime struct{ ocicni.CNIPlugin }

func loadCRIO(n *sandbox.Node) runtime {
	cni, err := ocicni.InitCNINoInotify("", sandbox.ConfDir, "", sandbox.BinDir)
	n.Must(err)
	return crioRuntime{cni}
}

func (r crioRuntime) network(p *sandbox.Pod) ocicni.PodNetwork {
	return ocicni.PodNetwork{
		Name: p.Name, Namespace: p.Namespace, ID: p.ID, UID: p.UID, NetNS: string(p.NetNS),
		RuntimeConfig: map[string]ocicni.RuntimeConfig{r.GetDefaultNetworkName(): {
			PortMappings:   []ocicni.PortMapping{{HostPort: hostPort, ContainerPort: fixture.Port, Protocol: "tcp"}},
			Bandwidth:      &ocicni.BandwidthConfig{IngressRate: bitRate, IngressBurst: bitBurst, EgressRate: bitRate, EgressBurst: bitBurst},
			CgroupPath:     "/kubepods/" + p.UID,
			PodAnnotations: &annotations,
		}},
	}
}

func (r crioRuntime) Add(p *sandbox.Pod) error {
	_, err := r.SetUpPod(r.network(p))
	return err
}

func (r crioRuntime) Check(p *sandbox.Pod) error {
	_, err := r.GetPodNetworkStatus(r.network(p))
	return err
}

func (r crioRuntime) Del(p *sandbox.Pod) error { return r.TearDownPod(r.network(p)) }
