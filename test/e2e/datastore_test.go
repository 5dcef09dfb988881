//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"path"
	"strconv"
	"strings"

	"github.com/cni-backstop/backstop/test/internal/lab"
)

// These providers keep their books in the API server.

const providerKubeconfig = "/etc/kubernetes/provider.conf"

// defineResources creates custom resources that take any content. kinds maps a kind to its plural.
func (s *site) defineResources(group, version, scope string, kinds map[string]string) {
	s.t.Helper()
	var manifest string
	for kind, plural := range kinds {
		manifest += fmt.Sprintf(`---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]s.%[2]s},
 spec: {group: %[2]s, scope: %s, names: {kind: %s, plural: %[1]s}, versions: [{name: %[5]s, served: true, storage: true,
   schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}
`, plural, group, scope, kind, version)
	}
	s.cluster.Apply(s.t, manifest)
	for _, plural := range kinds {
		s.await(plural+" are served", func() error {
			return s.cluster.API.Get().AbsPath("/apis", group, version, plural).Do(s.t.Context()).Error()
		})
	}
}

type resource[Spec any] struct {
	Metadata struct{ Name string }
	Spec     Spec
}

func list[Spec any](s *site, elements ...string) []resource[Spec] {
	s.t.Helper()
	data, err := s.cluster.API.Get().AbsPath("/apis", path.Join(elements...)).DoRaw(s.t.Context())
	s.must(err)
	var all struct{ Items []resource[Spec] }
	s.must(json.Unmarshal(data, &all))
	return all.Items
}

// apiAccess gives a provider credentials, and returns how to open and cut its
// way to the API server. The kubelet and the agent take another.
func (s *site) apiAccess() (up, down func()) {
	s.WriteFile(s.t, providerKubeconfig, s.cluster.ServiceKubeconfig(s.namespace))
	rule := strings.Fields("OUTPUT --table nat -p tcp -d " + lab.APIServiceIP + " -j REDIRECT --to-ports 1")
	cut := false
	up = func() {
		if cut {
			s.Run(s.t, append([]string{"iptables", "--wait", "--delete"}, rule...)...)
		}
		cut = false
		s.await("the node reaches the API Service", func() error {
			out, _ := s.Try("sh", "-c", "timeout 3 busybox wget -O- http://"+lab.APIServiceIP+":443 2>&1")
			return contains(out, "400 Bad Request")
		})
	}
	down = func() {
		s.Run(s.t, append([]string{"iptables", "--wait", "--insert"}, rule...)...)
		cut = true
	}
	return up, down
}

func nth(prefix netip.Prefix, n int) string {
	address := prefix.Addr()
	for range n {
		address = address.Next()
	}
	return address.String()
}

// whereabouts is an IPAM whose addresses only the API server can free.
func whereabouts(s *site) realProvider {
	const group = "whereabouts.cni.cncf.io"
	s.defineResources(group, "v1alpha1", "Namespaced", map[string]string{"IPPool": "ippools"})
	// Its lock's default of 1.5 s is too short for a busy machine.
	s.WriteFile(s.t, lab.ConfDir+"/whereabouts.d/whereabouts.conf", fmt.Sprintf(
		`{"kubernetes": {"kubeconfig": %q}, "leader_lease_duration": 8000, "leader_renew_deadline": 7000, "leader_retry_period": 200}`, providerKubeconfig))
	subnet := netip.MustParsePrefix(s.PodCIDR)
	p := realProvider{
		programs: programs(inRepository(".cache/e2e/providers/bin/whereabouts"), "bridge"),
		confFile: "10-whereabouts.conflist",
		// Its CHECK always fails, and CRI-O sends one from spec 0.4.0 on. With overlapping
		// ranges its DEL is two writes, and a deadline between them loses the second for good.
		conf: fmt.Sprintf(`{"cniVersion": "0.3.1", "name": "pooled", "plugins": [{"type": "bridge", "isDefaultGateway": true,
			"ipam": {"type": "whereabouts", "range": %q, "range_start": %q, "gateway": %q,
			 "enable_overlapping_ranges": false}}]}`, subnet, nth(subnet, 2), nth(subnet, 1)),
		// Without the API server it tries for minutes, and says nothing.
		flags:   []string{"--timeout-add=30s", "--timeout-del=20s"},
		refusal: "timed out",
		books: func() (addresses []string) {
			type pool struct{ Allocations map[string]struct{} }
			for _, pool := range list[pool](s, group, "v1alpha1/namespaces", s.namespace, "ippools") {
				for offset := range pool.Spec.Allocations {
					n, err := strconv.Atoi(offset)
					s.must(err)
					addresses = append(addresses, nth(subnet, n))
				}
			}
			return addresses
		},
	}
	p.up, p.down = s.apiAccess()
	return p
}

const calicoNodename = "/var/lib/calico/nodename"

// calico is Calico's plugin, with what calico-node would have prepared for it.
func calico(s *site) realProvider {
	const group = "crd.projectcalico.org"
	program, subnet := s.unserved("calico"), netip.MustParsePrefix(s.PodCIDR)
	s.defineResources(group, "v1", "Cluster", map[string]string{
		"ClusterInformation": "clusterinformations", "IPPool": "ippools", "IPAMBlock": "ipamblocks", "IPAMHandle": "ipamhandles",
		"IPAMConfig": "ipamconfigs", "BlockAffinity": "blockaffinities", "IPReservation": "ipreservations",
	})
	s.await("Calico has a pool for the node", func() error {
		return s.cluster.TryApply(s.t, fmt.Sprintf(`---
{apiVersion: %[1]s/v1, kind: ClusterInformation, metadata: {name: default}, spec: {datastoreReady: true}}
---
{apiVersion: %[1]s/v1, kind: IPPool, metadata: {name: %[2]s},
 spec: {cidr: %[3]s, blockSize: 26, nodeSelector: "kubernetes.io/hostname == '%[2]s'"}}`, group, s.Name, s.PodCIDR))
	})
	s.WriteFile(s.t, calicoNodename, s.Name)
	p := realProvider{
		programs: programs(program, "portmap"),
		confFile: "10-calico.conflist",
		conf: fmt.Sprintf(`{"cniVersion": "0.3.1", "name": "k8s-pod-network", "plugins": [
			{"type": "calico", "datastore_type": "kubernetes", "nodename": %q, "ipam": {"type": "calico-ipam"},
			 "policy": {"type": "k8s"}, "kubernetes": {"kubeconfig": %q}},
			{"type": "portmap", "capabilities": {"portMappings": true}}]}`, s.Name, providerKubeconfig),
		refusal: "ClusterInformation",
		books: func() (addresses []string) {
			type block struct {
				CIDR        netip.Prefix
				Allocations []*int
			}
			for _, block := range list[block](s, group, "v1/ipamblocks") {
				for n, allocation := range block.Spec.Allocations {
					if allocation != nil && block.Spec.CIDR.Overlaps(subnet) {
						addresses = append(addresses, nth(block.Spec.CIDR, n))
					}
				}
			}
			// Each address also has a handle, which names its block.
			type handle struct{ Block map[netip.Prefix]int }
			handled := 0
			for _, handle := range list[handle](s, group, "v1/ipamhandles") {
				for block, count := range handle.Spec.Block {
					if block.Overlaps(subnet) {
						handled += count
					}
				}
			}
			if handled != len(addresses) {
				return append(addresses, fmt.Sprint("with handles for ", handled))
			}
			return addresses
		},
	}
	p.programs["calico-ipam"] = program
	p.up, p.down = s.apiAccess()
	return p
}
