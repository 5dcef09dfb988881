package hostlocal

import (
	"errors"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/containernetworking/plugins/plugins/ipam/host-local/backend/disk"

	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
)

func TestAddressesGoRound(t *testing.T) {
	dir, subnet := Dir(t.TempDir()), netip.MustParsePrefix("10.0.0.0/29")
	var got []string
	for range 6 {
		addr, err := dir.Reserve(Owner{"a", "eth0"}, subnet, 0, nil, flock.Now)
		if err == nil && len(got) == 0 {
			err = dir.Free([]Lease{{addr, Owner{"a", "eth0"}}}, flock.Now)
		}
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, addr.String())
	}
	if want := []string{"10.0.0.2", "10.0.0.3", "10.0.0.4", "10.0.0.5", "10.0.0.6", "10.0.0.2"}; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	if _, err := dir.Reserve(Owner{"b", "eth0"}, subnet, 0, nil, flock.Now); !errors.Is(err, ErrFull) {
		t.Errorf("got %v", err)
	}
}

func TestSharesAFolderWithHostLocal(t *testing.T) {
	dataDir, owner := t.TempDir(), Owner{"ours", "eth0"}
	theirs, err := disk.New("net", dataDir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = theirs.Close() })
	dir, taken := Dir(dataDir+"/net"), netip.MustParseAddr("fd00::9")
	if _, err := theirs.Reserve("theirs", "eth0", taken.AsSlice(), "0"); err != nil {
		t.Fatal(err)
	}
	addr, err := dir.Reserve(owner, netip.MustParsePrefix("fd00::/64"), 0, nil, flock.Now)
	if found := theirs.GetByID("ours", "eth0"); err != nil || addr != taken.Next() || len(found) != 1 {
		t.Fatalf("got %s, %v; host-local sees %v", addr, err, found)
	}
	if err := dir.Free([]Lease{{taken, owner}}, flock.Now); err != nil || !theirs.FindByID("theirs", "eth0") {
		t.Errorf("freed another's lease, or %v", err)
	}
	if err := theirs.Lock(); err != nil {
		t.Fatal(err)
	}
	if err := dir.Free([]Lease{{addr, owner}}, time.Now().Add(10*time.Millisecond)); !errors.Is(err, flock.ErrBusy) {
		t.Errorf("under host-local's lock: %v", err)
	}
}
