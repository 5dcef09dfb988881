package inventory

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/rtcache"
	"github.com/cni-backstop/backstop/pkg/internal/judge/policy"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
)

// The test's own namespace stands for that of a live pod.
const alive, gone, plainFile = "/proc/self/ns/net", "/absent/netns", "/dev/null"

type node struct {
	*Inventory
	t *testing.T
}

func newNode(t *testing.T) node {
	inv := New(settings.Default(), state.Open(t.TempDir()))
	inv.CacheDirs = []string{t.TempDir()}
	return node{inv, t}
}

func (n node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n node) unwritten(id, pod, netns string) *state.Record {
	rec := n.store.NewRecord("backstop", chain.Call{ContainerID: id, IfName: "eth0", NetNS: netns, Args: "K8S_POD_NAMESPACE=ns;K8S_POD_NAME=" + pod})
	rec.State, rec.Via, rec.Provider, rec.HadNetNS = state.Attached, state.ViaProvider, "pods", true
	return rec
}

func (n node) record(rec *state.Record) string {
	n.must(n.store.Begin(rec))
	rec.Close()
	return filepath.Join(n.store.Dir, state.RecordsDir, rec.FileName())
}

// cache writes the entry of a network whose one plugin has its name.
func (n node) cache(network string, rec *state.Record, podNamespace string) string {
	data, err := json.Marshal(rtcache.Entry{
		Kind: rtcache.Kind, NetworkName: network, ContainerID: rec.ContainerID, IfName: rec.IfName, NetNS: rec.NetNS, Result: rec.Result,
		Config:  []byte(`{"cniVersion":"1.0.0","type":"` + network + `"}`),
		CNIArgs: [][2]string{{"K8S_POD_NAMESPACE", podNamespace}, {"K8S_POD_NAME", chain.Arg(rec.Args, "K8S_POD_NAME")}},
	})
	path := filepath.Join(n.CacheDirs[0], rtcache.FileName(network, rec.ContainerID, rec.IfName))
	n.must(errors.Join(err, os.WriteFile(path, data, 0o600)))
	return path
}

func TestJudge(t *testing.T) {
	lostLink := json.RawMessage(`{"cniVersion":"1.0.0","interfaces":[{"name":"absent0"}]}`)
	loop := filepath.Join(t.TempDir(), "loop")
	if err := os.Symlink(loop, loop); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		netns  string
		change func(node, *state.Record)
		want   Life
	}{
		"in its namespace":         {alive, func(node, *state.Record) {}, Live},
		"of an earlier boot":       {alive, func(_ node, r *state.Record) { r.Created.Boot = "earlier" }, Dead},
		"a debt in its place":      {alive, func(n node, r *state.Record) { r.Debt = n.store.NewDebt("") }, Owed},
		"DEL is being retried":     {alive, func(n node, r *state.Record) { r.State, r.DelBegan = state.Deleting, new(n.store.Clock.Now()) }, Live},
		"DEL was given up":         {alive, func(n node, r *state.Record) { r.State, r.DelBegan = state.Deleting, new(n.store.Clock.In(-time.Hour)) }, Dead},
		"runtime has forgotten it": {gone, func(node, *state.Record) {}, Dead},
		"runtime still has it":     {gone, func(n node, r *state.Record) { n.cache("backstop", r, "ns") }, Unknown},
		"namespace is hidden":      {plainFile, func(node, *state.Record) {}, Unknown},
		"its veth has gone too":    {plainFile, func(_ node, r *state.Record) { r.Result = lostLink }, Dead},
		"path cannot be read":      {loop, func(_ node, r *state.Record) { r.Result = lostLink }, Unknown},
	} {
		n := newNode(t)
		rec := n.unwritten("a", "web", c.netns)
		if c.change(n, rec); n.Judge(rec).Life != c.want {
			t.Errorf("%s: got %+v", name, n.Judge(rec))
		}
	}
}

func TestNeighbours(t *testing.T) {
	damage := func(n node, path string) { n.must(os.Truncate(path, 0)) }
	for name, c := range map[string]struct {
		set                 func(n node, namesake *state.Record)
		key, sibling, named policy.Answer
	}{
		"none":             {set: func(node, *state.Record) {}},
		"a namesake":       {set: func(n node, r *state.Record) { n.record(r) }, named: policy.Yes},
		"a dead one":       {set: func(n node, r *state.Record) { r.NetNS = gone; n.record(r) }},
		"another name":     {set: func(n node, _ *state.Record) { n.record(n.unwritten("new", "db", alive)) }},
		"another provider": {set: func(n node, r *state.Record) { r.Provider = "other"; n.record(r) }},
		"an older pod":     {set: func(n node, r *state.Record) { n.cache("pods", r, "ns") }, named: policy.Yes},
		"with no record":   {set: func(n node, r *state.Record) { n.cache("backstop", r, "ns") }, named: policy.Yes},
		"whose DEL is about to return": {set: func(n node, r *state.Record) {
			n.cache("backstop", r, "ns")
			n.must(n.store.WriteTombstone(r.Key, state.Tombstone{State: state.Gone}))
		}},
		"a damaged record":      {set: func(n node, r *state.Record) { damage(n, n.record(r)) }, named: policy.Unknown},
		"a damaged cache entry": {set: func(n node, r *state.Record) { damage(n, n.cache("pods", r, "ns")) }, named: policy.Unknown},
		"damaged before the boot": {set: func(n node, r *state.Record) {
			path := n.record(r)
			damage(n, path)
			n.must(os.Chtimes(path, time.Time{}, time.Unix(1, 0)))
		}},
		"a damaged record that the cache explains": {set: func(n node, _ *state.Record) {
			other := n.unwritten("new", "db", alive)
			damage(n, n.record(other))
			n.cache("backstop", other, "ns")
		}},
		"the same key":      {set: func(n node, _ *state.Record) { n.record(n.unwritten("old", "db", alive)) }, key: policy.Yes},
		"its own entry":     {set: func(n node, _ *state.Record) { n.cache("backstop", n.unwritten("old", "web", alive), "ns") }},
		"another interface": {set: func(n node, r *state.Record) { r.ContainerID, r.IfName, r.Args = "old", "net1", ""; n.record(r) }, sibling: policy.Yes},
		"records cannot be listed": {set: func(n node, _ *state.Record) {
			n.must(os.Symlink("/", filepath.Join(n.store.Dir, state.RecordsDir)))
		}, key: policy.Unknown},
	} {
		n := newNode(t)
		debt := n.unwritten("old", "web", gone)
		n.Neighbours(debt, nil) // What comes after this must be found by Refresh.
		c.set(n, n.unwritten("new", "web", alive))
		n.Refresh()
		if got := n.Neighbours(debt, nil); got.SameKey != c.key || got.SameContainer != c.sibling || got.SameName != c.named {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestOnlyALiveKubernetesPodCountsAsAProviders(t *testing.T) {
	inResult := json.RawMessage(`{"cniVersion":"1.0.0","interfaces":[{"name":"eth0","sandbox":"` + gone + `"}]}`)
	for name, c := range map[string]struct {
		netns, podNamespace string
		result              json.RawMessage
		want                policy.Answer
	}{
		"live":                    {alive, "ns", nil, policy.Yes},
		"dead":                    {gone, "ns", nil, policy.No},
		"podman's":                {alive, "", nil, policy.No},
		"dead, by its result":     {"", "ns", inResult, policy.No},
		"with nothing to tell by": {"", "ns", nil, policy.Unknown},
	} {
		n := newNode(t)
		rec := n.unwritten("a", "web", c.netns)
		rec.Result = c.result
		n.cache("pods", rec, c.podNamespace)
		if got, _ := n.Absence(); got.Pods != c.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestOlderTellsApartNamesThatShareASuffix(t *testing.T) {
	n := newNode(t)
	n.cache("net", n.unwritten("a-b", "web", alive), "ns")
	n.cache("other", n.unwritten("b", "web", alive), "ns")
	n.must(os.Truncate(n.cache("torn", n.unwritten("b", "web", alive), "ns"), 9))
	if older, damaged := n.Older(state.Key{ContainerID: "b", IfName: "eth0"}); older.Provider != "other" || len(damaged) != 1 {
		t.Errorf("got %+v and %v", older.Record, damaged)
	}
}
