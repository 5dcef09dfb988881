package teardown

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/noun/calllog"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/verb/request"
)

func withDebts(t *testing.T, ages ...time.Duration) *request.Request {
	t.Helper()
	c := settings.Default()
	c.StateDir = t.TempDir()
	r := request.New(c, chain.Call{}, io.Discard)
	for i, age := range ages {
		rec := r.Store.NewRecord("net", chain.Call{ContainerID: fmt.Sprint("c", i), IfName: "eth0"})
		rec.Provider, rec.Debt = "pods", r.Store.NewDebt("agent down")
		rec.Debt.Age = age
		if err := r.Store.Begin(rec); err != nil {
			t.Fatal(err)
		}
		rec.Close()
		if err := r.Store.MoveToDebts(rec); err != nil {
			t.Fatal(err)
		}
	}
	return r
}

func TestAnOldDebtIsGivenUpLoggedAndCounted(t *testing.T) {
	r := withDebts(t, MaxDebtAge-time.Hour, MaxDebtAge+time.Hour)
	dropped := enforceBounds(r)
	log, err := os.ReadFile(calllog.Path(r.Store.Dir))
	if err != nil || len(dropped) != 1 || r.Store.CountDebts() != 1 || r.Store.Memory().GivenUp != 1 {
		t.Fatalf("dropped %v, and %d remain: %v", dropped, r.Store.CountDebts(), err)
	}
	if !strings.Contains(string(log), `"verb":"GIVEUP","containerID":"c1"`) {
		t.Errorf("the log has %s", log)
	}
}

func TestTheOldestOfTooManyDebtsGo(t *testing.T) {
	ages := make([]time.Duration, MaxDebts+1)
	ages[77] = time.Hour
	r := withDebts(t, ages...)
	dropped := enforceBounds(r)
	if left := r.Store.CountDebts(); left > MaxDebts || left+r.Store.Memory().GivenUp != len(ages) || dropped[0].Debt.ContainerID != "c77" {
		t.Errorf("%d remain, and the first to go was %s", left, dropped[0].Debt.ContainerID)
	}
}

func TestDecide(t *testing.T) {
	for kind, whilePatient := range map[chain.Kind]move{
		chain.Failed: stop, chain.TimedOut: stop, chain.CannotRun: owe, chain.CalleeMissing: owe,
	} {
		if err := (&chain.Error{Kind: kind}); decide(err, true) != whilePatient || decide(err, false) != owe {
			t.Errorf("kind %d: got %d, then %d", kind, decide(err, true), decide(err, false))
		}
	}
}

func TestOnlyALiveNamesakeOnTheSameProviderIsAnObstacle(t *testing.T) {
	record := func(id, pod, provider string) *state.Record {
		return &state.Record{Key: state.Key{ContainerID: id}, Args: "K8S_POD_NAME=" + pod, Provider: provider, Via: state.ViaProvider, NetNS: "/ns"}
	}
	debt := record("old", "web", "pods")
	for live, want := range map[*state.Record]bool{
		record("new", "web", "pods"): true, record("old", "", "pods"): true,
		record("new", "web", "other"): false, record("new", "db", "pods"): false,
	} {
		if got := (living{live}).obstacleTo(debt); (got != "") != want {
			t.Errorf("%+v: got %q", live, got)
		}
	}
}
