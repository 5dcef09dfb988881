package bridge

import (
	"bytes"
	"cmp"
	"encoding/json"
	"path/filepath"
	"slices"

	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

const conflistName = "fallback.conflist"

type referenceList struct {
	CNIVersion string            `json:"cniVersion"`
	Name       string            `json:"name"`
	Plugins    []referenceBridge `json:"plugins"`
}

type referenceBridge struct {
	Type             string        `json:"type"`
	Bridge           string        `json:"bridge"`
	IsDefaultGateway bool          `json:"isDefaultGateway"`
	HairpinMode      bool          `json:"hairpinMode"`
	IPMasq           bool          `json:"ipMasq"`
	MTU              int           `json:"mtu"`
	IPAM             referenceIPAM `json:"ipam"`
}

type referenceIPAM struct {
	Type    string             `json:"type"`
	DataDir string             `json:"dataDir"`
	Ranges  [][]referenceRange `json:"ranges"`
}

type referenceRange struct {
	Subnet string `json:"subnet"`
}

// record writes down a layout before it is built: in the node's history, and as
// a conflist under which the reference plugins build the same network.
func (b Bridge) record(l layout) error {
	name, history := b.Settings.Bridge, b.Store.History()
	known := history.Bridges[name]
	if !known.Up || known.Network != b.Network || !slices.Equal(known.Subnets, l.subnets) {
		known = state.BridgeHistory{Network: b.Network, Subnets: l.subnets, File: cmp.Or(known.File, b.fileName(history)), Up: true}
		if err := b.Store.UpdateHistory(func(h *state.History) { h.Bridges[name] = known }); err != nil {
			return err
		}
	}
	path := filepath.Join(b.Store.Dir, filepath.Base(known.File))
	data, err := json.MarshalIndent(b.reference(l), "", "  ")
	if err != nil {
		return err
	}
	data = append(data, '\n')
	if old, _ := safefile.ReadOwn(path, safefile.MaxSize); bytes.Equal(old, data) {
		return nil
	}
	return safefile.Write(path, data, 0o600)
}

// fileName gives the plain name to the first network of a store that needs it.
func (b Bridge) fileName(history *state.History) string {
	for _, other := range history.Bridges {
		if other.File == conflistName && other.Network != b.Network {
			return "fallback-" + b.Settings.Bridge + ".conflist"
		}
	}
	return conflistName
}

func (b Bridge) reference(l layout) referenceList {
	ipam := referenceIPAM{Type: "host-local", DataDir: filepath.Join(b.Store.Dir, leasesDir)}
	for _, subnet := range l.subnets {
		ipam.Ranges = append(ipam.Ranges, []referenceRange{{Subnet: subnet.String()}})
	}
	return referenceList{CNIVersion: "1.0.0", Name: NetworkName(b.Network), Plugins: []referenceBridge{{
		Type: "bridge", Bridge: b.Settings.Bridge, IsDefaultGateway: true, HairpinMode: true,
		IPMasq: b.Settings.IPMasq, MTU: l.mtu, IPAM: ipam,
	}}}
}
