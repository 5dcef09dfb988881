package rtcache

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
)

func entryJSON(network, containerID string) []byte {
	data, _ := json.Marshal(Entry{
		Kind: Kind, NetworkName: network, ContainerID: containerID, IfName: "eth0",
		Config: []byte(`{"type":"ptp"}`), CNIArgs: [][2]string{{"A", "b"}, {"C", "d"}},
	})
	return data
}

func TestFindTellsApartNamesThatShareASuffix(t *testing.T) {
	dir := t.TempDir()
	for name, data := range map[string][]byte{
		"net-a-b-eth0": entryJSON("net", "a-b"), "other-b-eth0": entryJSON("other", "b"), "cut-b-eth0": []byte(`{"kind":`),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	found := Find(dir, "b", "eth0")
	if len(found.Entries) != 1 || found.Entries[0].List.Name != "other" || found.Entries[0].Args() != "A=b;C=d" || len(found.Corrupt) != 1 {
		t.Errorf("got %+v", found)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(entryJSON("net", "a"))
	f.Fuzz(func(t *testing.T, data []byte) {
		e, err := parse(data)
		if err != nil {
			return
		}
		if !conflist.IsName(e.List.Name) || len(e.List.Plugins) == 0 {
			t.Fatalf("DEL could not work with %+v", e.List)
		}
		e.ParsedResult().Addresses()
	})
}
