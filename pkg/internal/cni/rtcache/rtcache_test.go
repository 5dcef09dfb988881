package rtcache

import (
	"encoding/json"
	"errors"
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

func TestLoadTellsATornFileFromAnUnknownOne(t *testing.T) {
	path := filepath.Join(t.TempDir(), "entry")
	if entry, err := Load(path); entry != nil || err != nil {
		t.Errorf("with no file: %v, %v", entry, err)
	}
	for content, isTorn := range map[string]bool{"": true, `{"kind":`: true, `{"kind":"cniCacheV2"}`: false, `{"config":2}`: false} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Load(path); err == nil || errors.Is(err, ErrDamaged) != isTorn {
			t.Errorf("%q: %v", content, err)
		}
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
