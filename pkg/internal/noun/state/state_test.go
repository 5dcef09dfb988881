package state

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
)

func attached(tb testing.TB) (*Store, *Record, []byte) {
	tb.Helper()
	s := Open(tb.TempDir())
	r := s.NewRecord("net", chain.Call{ContainerID: "a", IfName: "eth0", Args: "K8S_POD_NAME=\n\"\xff"})
	r.Provider, r.Conf = "pods", []byte("{\"name\":\"pods\",\r\n\"type\":\"ptp\"}")
	defer r.Close()
	err := s.Begin(r)
	s.Tracker(r)(1234)
	err = errors.Join(err, r.Note(Change{State: Attached, Result: []byte("{\n\"cniVersion\":\"1.0.0\"}")}))
	data, readErr := os.ReadFile(r.path)
	if err != nil || readErr != nil {
		tb.Fatal(err, readErr)
	}
	return s, r, data
}

func TestARecordCutShortKeepsItsEarlierState(t *testing.T) {
	s, r, whole := attached(t)
	intentEnds := strings.IndexByte(string(whole), '\n')
	for size := range len(whole) {
		if err := os.WriteFile(r.path, whole[:size], 0o600); err != nil {
			t.Fatal(err)
		}
		cut, err := s.Load(r.Key)
		if size < intentEnds {
			if !errors.Is(err, ErrDamaged) {
				t.Fatalf("at %d bytes: %v", size, err)
			}
			continue
		}
		if err != nil || cut.State != Intent {
			t.Fatalf("at %d bytes: %+v, %v", size, cut, err)
		}
		err = cut.Note(Change{State: Deleting})
		cut.Close()
		if now, _ := cut.Reload(); err != nil || now.State != Deleting {
			t.Fatalf("at %d bytes a later change is lost: %v", size, err)
		}
	}
}

func TestANewerFormatIsLeftAlone(t *testing.T) {
	s, r, _ := attached(t)
	const newer = `{"containerID":{"now":"an object"},"networks":[],"format":2}`
	if err := errors.Join(os.WriteFile(r.path, []byte(newer), 0o600), os.WriteFile(filepath.Join(s.Dir, historyFile), []byte(newer), 0o600)); err != nil {
		t.Fatal(err)
	}
	if _, err := s.Load(r.Key); !errors.Is(err, ErrNewer) {
		t.Errorf("Load: %v", err)
	}
	err := s.UpdateHistory(func(h *History) { h.GivenUp++ })
	if kept, _ := os.ReadFile(filepath.Join(s.Dir, historyFile)); !errors.Is(err, ErrNewer) || string(kept) != newer {
		t.Errorf("UpdateHistory: %v, and the file is %s", err, kept)
	}
}

func TestADamagedHistoryIsBegunAnewAndSaysSo(t *testing.T) {
	s := Open(t.TempDir())
	err := errors.Join(os.WriteFile(filepath.Join(s.Dir, historyFile), []byte(`{"format":1,"netw`), 0o600),
		s.UpdateHistory(func(h *History) { h.GivenUp++ }))
	if h := Open(s.Dir).History(); err != nil || h.Err != nil || !h.WasDamaged || h.GivenUp != 1 {
		t.Errorf("got %+v, %v", h, err)
	}
}

func TestBeginNeverReplacesARecord(t *testing.T) {
	s, r, whole := attached(t)
	err := s.Begin(s.NewRecord("net", chain.Call{ContainerID: r.ContainerID, IfName: r.IfName}))
	if now, _ := os.ReadFile(r.path); !errors.Is(err, os.ErrExist) || string(now) != string(whole) {
		t.Errorf("got %v, and the file is %s", err, now)
	}
}

func TestLocksExcludeByName(t *testing.T) {
	s := Open(filepath.Join(t.TempDir(), "state"))
	first, err := s.Lock("a", flock.Now)
	other, otherErr := s.Lock("b", flock.Now)
	if err != nil || otherErr != nil {
		t.Fatal(err, otherErr)
	}
	other.Unlock()
	if _, err := s.Lock("a", flock.Now); !errors.Is(err, flock.ErrBusy) {
		t.Fatalf("while held: %v", err)
	}
	time.AfterFunc(10*time.Millisecond, first.Unlock)
	if _, err := s.Lock("a", time.Now().Add(time.Minute)); err != nil {
		t.Fatalf("once released: %v", err)
	}
}

func TestTombstonesExpire(t *testing.T) {
	s, old, young := Open(t.TempDir()), Key{ContainerID: "old"}, Key{ContainerID: "young"}
	if err := errors.Join(s.WriteTombstone(old, Tombstone{State: Gone, At: s.Clock.In(-tombstoneLife - time.Second)}), s.WriteTombstone(young, Tombstone{State: Gone})); err != nil {
		t.Fatal(err)
	}
	if s.PruneTombstones(); s.Tombstone(old).State != "" || s.Tombstone(young).State != Gone {
		t.Errorf("old: %v, young: %v", s.Tombstone(old), s.Tombstone(young))
	}
}

func FuzzKey(f *testing.F) {
	f.Add("../"+strings.Repeat("a", 300), "e/\x00")
	f.Fuzz(func(t *testing.T, containerID, ifName string) {
		name := Key{ContainerID: containerID, IfName: ifName[:min(15, len(ifName))]}.FileName()
		if filepath.Base(name) != name || len(name) > 200 || strings.Count(name, "@") != 1 || strings.Contains(name, "\x00") {
			t.Fatalf("%q is no safe file name", name)
		}
	})
}

func FuzzRecord(f *testing.F) {
	_, _, data := attached(f)
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := parseRecord(data)
		if err != nil {
			return
		}
		if strings.Contains(r.Holder()+r.Retained, "/") {
			t.Fatalf("the record leads to %s and %s", r.Holder(), r.Retained)
		}
		_, _ = r.List()
		r.ParsedResult().Addresses()
	})
}
