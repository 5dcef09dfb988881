package agent

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/kube"
	"github.com/cni-backstop/backstop/pkg/node"
)

// cluster answers the tainter with at most one pod or DaemonSet of each kind, as JSON.
type cluster struct {
	daemonSet, unscheduled, here string
	refuses                      bool
	requests                     int
}

func (c *cluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.requests++
	w.Header().Set("Content-Type", "application/json")
	switch selector := r.URL.Query().Get("fieldSelector"); {
	case c.refuses:
		w.WriteHeader(http.StatusForbidden)
	case strings.Contains(selector, "hostNetwork"):
		w.WriteHeader(http.StatusBadRequest) // as before Kubernetes 1.28
	case strings.HasSuffix(r.URL.Path, "/daemonsets"):
		fmt.Fprintf(w, `{"items": [%s]}`, c.daemonSet)
	case selector == "spec.nodeName=":
		fmt.Fprintf(w, `{"items": [%s]}`, c.unscheduled)
	case selector != "":
		fmt.Fprintf(w, `{"items": [%s]}`, c.here)
	default:
		fmt.Fprint(w, `{"metadata": {"labels": {"os": "linux"}}}`)
	}
}

func (c *cluster) connect(t *testing.T) *kube.Client {
	server := httptest.NewServer(c)
	t.Cleanup(server.Close)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	config := fmt.Sprintf("current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: %q}}]", server.URL)
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	client, err := kube.Connect(path, "worker")
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestRepelling(t *testing.T) {
	const (
		meta     = `"metadata": {"namespace": "ns", "name": "op", "uid": "1"}`
		notReady = `"tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}]`
		provider = `"hostNetwork": true, ` + notReady
	)
	pod := func(spec string) string { return `{` + meta + `, "spec": {` + spec + `}}` }
	daemonSet := pod(`"template": ` + pod(provider))
	closed := func(p node.Provider) *snapshot {
		return installed(node.Status{Provider: p, Fallback: node.Fallback{Refusal: "never"}})
	}
	open := func(pods ...string) *snapshot {
		s := installed(node.Status{Provider: missing})
		s.config.Fallback.Pods = pods
		return s
	}
	start, incomplete := time.Now(), node.Provider{State: node.ProviderIncomplete}
	disabled, arriving := closed(missing), closed(incomplete)
	arriving.confWritten = start
	disabled.layout.Disabled, disabled.setup.standingBy = true, true

	for name, tc := range map[string]struct {
		*snapshot
		cluster
		// atOnce and later say whether the node is tainted then.
		atOnce, later bool
	}{
		"a working provider":          {closed(acme), cluster{}, false, false},
		"a failing provider":          {closed(failing), cluster{}, false, false},
		"no provider":                 {closed(missing), cluster{}, true, true},
		"a provider that is arriving": {arriving, cluster{}, false, true},
		"one that never finished":     {closed(incomplete), cluster{}, true, true},
		"standing by":                 {disabled, cluster{}, false, false},
		"a bridge for all":            {open(), cluster{}, false, false},
		"a bridge for every name":     {open("*/*"), cluster{}, false, false},
		"a bridge for some":           {open("ns/op*"), cluster{}, true, true},
		"a chosen pod waits":          {open("ns/op*"), cluster{unscheduled: pod("")}, false, true},
		"another pod waits":           {open("ns/dns*"), cluster{unscheduled: pod(notReady)}, true, true},
		"a provider's pod waits":      {closed(missing), cluster{unscheduled: pod(provider)}, false, true},
		"it wants another node":       {closed(missing), cluster{unscheduled: pod(provider + `, "nodeSelector": {"os": "windows"}`)}, true, true},
		"it tolerates every taint":    {closed(missing), cluster{unscheduled: pod(`"hostNetwork": true, "tolerations": [{"operator": "Exists"}]`)}, true, true},
		"it tolerates none":           {closed(missing), cluster{unscheduled: pod(`"hostNetwork": true`)}, true, true},
		"a provider's DaemonSet":      {closed(missing), cluster{daemonSet: daemonSet}, false, true},
		"its pod is here": {closed(missing), cluster{
			daemonSet: daemonSet, here: `{"metadata": {"ownerReferences": [{"uid": "1", "controller": true}]}}`,
		}, true, true},
		"the cluster cannot be asked": {closed(missing), cluster{refuses: true}, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			client, tainter, now := tc.connect(t), newTainter(Options{Repel: true}, slog.New(slog.DiscardHandler)), start
			for _, want := range []bool{tc.atOnce, tc.later} {
				if got, err := tainter.isWanted(t.Context(), client, tc.snapshot, now); got != want || (err != nil) != tc.refuses {
					t.Errorf("tainted = %t, error = %v; want %t at once and %t later", got, err, tc.atOnce, tc.later)
				}
				now = now.Add(time.Minute)
			}
			if !tc.later && !tc.refuses && tc.requests > 0 {
				t.Errorf("%d requests for a node that needs no taint", tc.requests)
			}
		})
	}
}
