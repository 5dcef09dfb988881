package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strconv"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// leaseStore keeps Leases as the API server does, for clients that take turns in one goroutine.
type leaseStore struct {
	leases  map[string]coordinationv1.Lease
	version int
}

func (s *leaseStore) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var sent struct {
		coordinationv1.Lease
		Preconditions metav1.Preconditions
	}
	_ = json.NewDecoder(r.Body).Decode(&sent) // A GET has no body.
	name := path.Base(r.URL.Path)
	lease, exists := s.leases[name]
	w.Header().Set("Content-Type", "application/json")
	fail := func(code int) {
		w.WriteHeader(code)
		fmt.Fprintf(w, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": %d}`, code)
	}
	switch {
	case r.Method == http.MethodPost || r.Method == http.MethodPut:
		s.version++
		sent.ResourceVersion = strconv.Itoa(s.version)
		s.leases[sent.Name] = sent.Lease
		_ = json.NewEncoder(w).Encode(sent.Lease)
	case !exists:
		fail(http.StatusNotFound)
	case r.Method == http.MethodGet:
		_ = json.NewEncoder(w).Encode(lease)
	case *sent.Preconditions.ResourceVersion != lease.ResourceVersion:
		fail(http.StatusConflict)
	default:
		delete(s.leases, name)
	}
}

func TestNodesTakeTurns(t *testing.T) {
	store, start := &leaseStore{leases: map[string]coordinationv1.Lease{}}, time.Now()
	client, turns := serve(t, store), map[string]*Turns{}
	take := func(node string, after time.Duration, want string) {
		t.Helper()
		if turns[node] == nil {
			turns[node] = &Turns{Namespace: "ns", Name: "turn", Count: 2}
		}
		holder, err := turns[node].Take(t.Context(), client.For(node), start.Add(after))
		if err != nil || holder != want || turns[node].IsHeld() != (want == "") {
			t.Fatalf("%s after %v: holder %q, error %v; want %q", node, after, holder, err, want)
		}
	}
	release := func(node string, left int) {
		t.Helper()
		if err := turns[node].Release(t.Context(), client); err != nil || len(store.leases) != left {
			t.Fatalf("after %s released: error %v, %d Leases; want %d", node, err, len(store.leases), left)
		}
	}
	take("a", 0, "")
	take("b", 0, "")
	take("c", time.Hour, "node b") // Its clock is ahead, and that ends nobody's turn.
	take("a", 0, "")
	take("c", time.Hour+TurnDuration-1, "node b")
	take("c", time.Hour+TurnDuration, "") // a has renewed, and b has not.
	release("b", 2)
	take("b", 0, "node c")
	release("a", 1)
	take("c", 0, "") // It keeps its own, and leaves the free one.
	release("c", 0)
}

func TestOnlyARefusalMeansThatThereAreNoTurns(t *testing.T) {
	for code, want := range map[int]bool{http.StatusForbidden: true, http.StatusBadRequest: false} {
		client, _ := connect(t, code, fmt.Sprintf(`{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": %d}`, code))
		if _, err := (&Turns{Namespace: "ns", Name: "turn"}).Take(t.Context(), client, time.Now()); err == nil || errors.Is(err, ErrNoLease) != want {
			t.Errorf("error for %d = %v", code, err)
		}
	}
}
