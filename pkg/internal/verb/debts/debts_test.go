package debts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/judge/policy"
	"github.com/cni-backstop/backstop/pkg/internal/noun/calllog"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/verb/unwind"
)

// node has a provider that notes each DEL, and fails while a file "down" lies beside it.
type node struct {
	*Pass
	t    *testing.T
	dir  string
	next int
}

func newNode(t *testing.T) *node {
	n := &node{t: t, dir: t.TempDir()}
	n.Pass = NewPass(settings.Default(), state.Open(filepath.Join(n.dir, "state")), chain.Call{Path: n.dir})
	n.inventory.CacheDirs, n.finish = nil, func(t *unwind.Teardown, _ time.Time) { t.NeedsSweep = false }
	n.must(os.WriteFile(n.dir+"/acme", []byte("#!/bin/sh\necho >>$0.calls; [ ! -e ${0%/*}/down ]"), 0o700))
	return n
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) goDown() { n.must(os.WriteFile(n.dir+"/down", nil, 0o600)) }

// calls returns the number of DELs since it was last asked.
func (n *node) calls() int {
	data, _ := os.ReadFile(n.dir + "/acme.calls")
	n.must(os.RemoveAll(n.dir + "/acme.calls"))
	return len(data)
}

func (n *node) attach(pod string, change func(*state.Record)) *state.Record {
	n.next++
	rec := n.store.NewRecord("backstop", chain.Call{ContainerID: fmt.Sprint("c", n.next), IfName: "eth0", Args: "K8S_POD_NAME=" + pod})
	rec.Via, rec.Provider, rec.Conf = state.ViaProvider, "pods", []byte(`{"name":"pods","type":"acme"}`)
	change(rec)
	n.must(n.store.Begin(rec))
	rec.Close()
	return rec
}

func (n *node) live(pod string) *state.Record { return n.attach(pod, func(*state.Record) {}) }

func (n *node) owe(pod string, age time.Duration, isRefused bool) *state.Record {
	rec := n.attach(pod, func(r *state.Record) {
		r.State, r.Refused, r.DelBegan, r.Debt = state.Owed, isRefused, new(n.store.Clock.Now()), n.store.NewDebt("agent down")
		r.Debt.Age, r.Debt.Swept = age, true
	})
	n.must(n.store.MoveToDebts(rec))
	return rec
}

func (n *node) count() int {
	paths, err := n.store.DebtPaths()
	n.must(err)
	return len(paths)
}

func soon() time.Time { return time.Now().Add(time.Minute) }

func TestAnOldDebtIsTriedBeforeItIsGivenUp(t *testing.T) {
	const old = policy.MaxDebtAge + time.Hour
	n := newNode(t)
	n.owe("paid", old, false)
	n.owe("waits", old, false)
	n.live("waits")
	if n.ReplayAll(false, soon()); n.calls() != 1 || n.count() != 1 || n.store.History().GivenUp != 0 {
		t.Fatalf("%d debts remain, and %d were given up", n.count(), n.store.History().GivenUp)
	}
	n.goDown()
	n.owe("young", policy.MaxDebtAge-time.Hour, false)
	failing := n.owe("fails", old, false)
	n.ReplayAll(false, soon())
	log, err := os.ReadFile(calllog.Path(n.store.Dir))
	if err != nil || n.calls() != 2 || n.count() != 2 || n.store.History().GivenUp != 1 ||
		!strings.Contains(string(log), `"verb":"GIVEUP","pod":"/fails","containerID":"`+failing.ContainerID) {
		t.Errorf("%d debts remain, and the log has %s (%v)", n.count(), log, err)
	}
}

func TestRefusedAddsPushOutNoDebtOfAPodThatRan(t *testing.T) {
	n := newNode(t)
	ran, oldest := n.owe("db", 2*time.Hour, false), n.owe("web", time.Hour, true)
	for range policy.MaxDebts - 1 {
		n.owe("web", 0, true)
	}
	givenUp := n.enforceCount()
	if left, _ := ran.Reload(); left == nil || n.count() > policy.MaxDebts || givenUp[0].Debt.Serial != oldest.Serial ||
		n.count()+n.store.History().GivenUp != policy.MaxDebts+1 {
		t.Errorf("%d remain, the one that ran among them: %t", n.count(), left != nil)
	}
}

func TestAnAddTriesOneDebtInAnOutageAndAllAfterIt(t *testing.T) {
	const retries = 20
	n := newNode(t)
	for range retries {
		n.owe("web", 0, true)
	}
	n.goDown()
	intent := n.live("web")
	if err := n.BeforeAdd(intent, soon()); err != nil || n.calls() != 1 {
		t.Errorf("in the outage: %v", err)
	}
	n.must(os.Remove(n.dir + "/down"))
	if err := n.BeforeAdd(intent, soon()); err != nil || n.calls() != retries || n.count() != 0 {
		t.Errorf("after it %d debts remain: %v", n.count(), err)
	}
}

func TestAProviderThatKeepsFailingIsLeftAloneUnlessAsked(t *testing.T) {
	n := newNode(t)
	n.goDown()
	for i := range 10 {
		n.owe(fmt.Sprint("web", i), 0, false)
	}
	n.ReplayAll(true, soon())
	due := n.calls()
	if n.ReplayAll(false, soon()); due != 3 || n.calls() != 10 {
		t.Errorf("%d were tried as due", due)
	}
}

func TestADelLooksAtDebtsThatWaitOnlyNowAndThen(t *testing.T) {
	n := newNode(t)
	n.owe("web", 0, false)
	namesake, other := n.live("web"), n.live("other")
	n.schedule("pods", n.store.Clock.Now())
	n.AfterServedDel(other, soon())
	if next := n.store.History().NextReplay["pods"]; n.calls() != 0 || n.store.Clock.Since(next) > -time.Second {
		t.Errorf("the next look is in %s", -n.store.Clock.Since(next))
	}
	n.must(namesake.Remove())
	n.inventory.Refresh()
	if n.AfterServedDel(namesake, soon()); n.count() != 0 {
		t.Errorf("the debt outlasts the pod that it waited for: %v", errors.Join(n.Warnings...))
	}
}
