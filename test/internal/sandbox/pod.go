package sandbox

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	types100 "github.com/containernetworking/cni/pkg/types/100"
)

// Pod is one sandbox of a pod, as a runtime knows it.
type Pod struct {
	NetNS
	Namespace, Name, UID string
	ID, IfName           string
	// Capabilities are the runtime's capability arguments, such as portMappings.
	Capabilities map[string]any
	// IPs are those of the latest successful Add.
	IPs []netip.Addr
}

// NewPod makes a network namespace for default/name, with a new container ID.
func (n *Node) NewPod(name string) *Pod {
	n.t.Helper()
	var random [32]byte
	_, _ = rand.Read(random[:]) // never fails
	id := hex.EncodeToString(random[:])
	return &Pod{
		NetNS:     n.NewNetNS("cni-" + id[:12]),
		Namespace: "default", Name: name, UID: "uid-" + id[:8],
		ID: id, IfName: "eth0",
		Capabilities: map[string]any{},
	}
}

// WithHostPort asks for a TCP host port.
func (p *Pod) WithHostPort(host, container int) *Pod {
	p.Capabilities["portMappings"] = []map[string]any{{"hostPort": host, "containerPort": container, "protocol": "tcp"}}
	return p
}

// WithBandwidth asks for a limit, in bits per second, in both directions.
func (p *Pod) WithBandwidth(rate int) *Pod {
	p.Capabilities["bandwidth"] = map[string]int{"ingressRate": rate, "ingressBurst": rate / 10, "egressRate": rate, "egressBurst": rate / 10}
	return p
}

// RuntimeConf returns the arguments that a Kubernetes runtime passes.
func (p *Pod) RuntimeConf() *libcni.RuntimeConf {
	return &libcni.RuntimeConf{
		ContainerID: p.ID, NetNS: string(p.NetNS), IfName: p.IfName,
		CapabilityArgs: p.Capabilities,
		Args: [][2]string{
			{"IgnoreUnknown", "1"}, {"K8S_POD_NAMESPACE", p.Namespace}, {"K8S_POD_NAME", p.Name},
			{"K8S_POD_INFRA_CONTAINER_ID", p.ID}, {"K8S_POD_UID", p.UID},
		},
	}
}

// CNI returns libcni as runtimes set it up, with its cache in CacheDir.
func CNI() *libcni.CNIConfig {
	return libcni.NewCNIConfig([]string{BinDir}, &invoke.DefaultExec{RawExec: &invoke.RawExec{Stderr: os.Stderr}})
}

// Network is a conf that a runtime has loaded. Its methods call it through libcni.
type Network struct{ List *libcni.NetworkConfigList }

// Network loads a conflist, or a conf that holds a single plugin.
func (n *Node) Network(conf string) Network {
	n.t.Helper()
	network, err := ParseNetwork([]byte(conf))
	n.Must(err)
	return network
}

// ParseNetwork is Node.Network for a conf that may be wrong.
func ParseNetwork(conf []byte) (Network, error) {
	var shape struct{ Type string }
	if err := json.Unmarshal(conf, &shape); err != nil {
		return Network{}, fmt.Errorf("load conf: %w", err)
	}
	if shape.Type == "" {
		list, err := libcni.NetworkConfFromBytes(conf)
		return Network{list}, err
	}
	plugin, err := libcni.NetworkPluginConfFromBytes(conf)
	if err != nil {
		return Network{}, err
	}
	list := &libcni.NetworkConfigList{Name: plugin.Network.Name, CNIVersion: plugin.Network.CNIVersion, Plugins: []*libcni.PluginConfig{plugin}}
	list.Bytes, err = json.Marshal(map[string]any{"name": list.Name, "cniVersion": list.CNIVersion, "plugins": []json.RawMessage{conf}})
	return Network{list}, err
}

// Add runs ADD, and notes the pod's addresses in p.IPs.
func (w Network) Add(p *Pod) error {
	raw, err := CNI().AddNetworkList(context.Background(), w.List, p.RuntimeConf())
	if err != nil {
		return err
	}
	result, err := types100.GetResult(raw)
	if err != nil {
		return err
	}
	p.IPs = Addresses(result)
	return nil
}

// Addresses returns those of a result.
func Addresses(result *types100.Result) (addrs []netip.Addr) {
	for _, ip := range result.IPs {
		addr, _ := netip.AddrFromSlice(ip.Address.IP)
		addrs = append(addrs, addr.Unmap())
	}
	return addrs
}

// Check runs CHECK.
func (w Network) Check(p *Pod) error {
	return CNI().CheckNetworkList(context.Background(), w.List, p.RuntimeConf())
}

// Del runs DEL. It leaves the pod's namespace in place.
func (w Network) Del(p *Pod) error {
	return CNI().DelNetworkList(context.Background(), w.List, p.RuntimeConf())
}

// Status runs STATUS.
func (w Network) Status() error {
	return CNI().GetStatusNetworkList(context.Background(), w.List)
}
