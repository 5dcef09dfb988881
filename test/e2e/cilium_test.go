//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
)

const (
	ciliumSocket = "/run/cilium/cilium.sock"
	ciliumQueue  = "/run/cilium/deleteQueue/*.delete"
)

// cilium is cilium-cni. The real agent loads eBPF, so a stand-in answers on its socket.
func cilium(s *site) realProvider {
	agent := s.newStandIn()
	queued := func() []string {
		files, _ := filepath.Glob(s.Path(ciliumQueue))
		return files
	}
	return realProvider{
		programs: programs(inRepository(".cache/e2e/providers/bin/cilium-cni")),
		confFile: "05-cilium.conflist",
		conf:     `{"cniVersion": "0.3.1", "name": "cilium", "plugins": [{"type": "cilium-cni"}]}`,
		up: func() {
			// As the real one does, it starts with the deletions that it missed.
			for _, file := range queued() {
				id, err := os.ReadFile(file)
				s.must(errors.Join(err, os.Remove(file)))
				agent.release(string(id))
			}
			s.must(os.MkdirAll(filepath.Dir(s.Path(ciliumSocket)), 0o755))
			listener, err := net.Listen("unix", s.Path(ciliumSocket))
			s.must(err)
			agent.start(listener, ciliumAPI(agent))
		},
		down:    agent.stop,
		refusal: "unable to connect to Cilium agent",
		// The plugin waits over 40 s before it queues a deletion, and must be left to.
		duringOutage: func() {
			s.await("the deletion is in Cilium's queue", func() error {
				for _, file := range queued() {
					if id, _ := os.ReadFile(file); agent.knows(string(id)) {
						return nil
					}
				}
				return fmt.Errorf("no endpoint is among %q", queued())
			})
		},
		books: agent.addresses,
	}
}

// ciliumAPI serves the four calls that cilium-cni makes.
func ciliumAPI(a *standIn) http.Handler {
	node := fmt.Sprintf(`{"ipv4": {"enabled": true, "ip": %q, "alloc-range": %q}}`, a.gateway(), a.subnet)
	mux := http.NewServeMux()
	answer := func(w http.ResponseWriter, status int, body string) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = w.Write([]byte(body))
	}
	mux.HandleFunc("GET /v1/config", func(w http.ResponseWriter, _ *http.Request) {
		answer(w, http.StatusOK, `{"status": {"datapathMode": "veth", "deviceMTU": 1500, "routeMTU": 1500, "addressing": `+node+`}}`)
	})
	mux.HandleFunc("POST /v1/ipam", func(w http.ResponseWriter, _ *http.Request) {
		answer(w, http.StatusCreated, fmt.Sprintf(`{"address": {"ipv4": %q}, "ipv4": {"ip": %[1]q}, "host-addressing": %s}`, a.nextAddress(), node))
	})
	mux.HandleFunc("PUT /v1/endpoint/{id}", func(w http.ResponseWriter, r *http.Request) {
		var endpoint struct {
			Container  string `json:"container-id"`
			Interface  string `json:"container-interface-name"`
			Addressing struct{ IPv4 string }
		}
		if err := json.NewDecoder(r.Body).Decode(&endpoint); err != nil {
			answer(w, http.StatusBadRequest, `"unreadable"`)
			return
		}
		a.hold("cni-attachment-id:"+endpoint.Container+":"+endpoint.Interface, endpoint.Addressing.IPv4)
		answer(w, http.StatusCreated, "{}")
	})
	mux.HandleFunc("DELETE /v1/endpoint/{id}", func(w http.ResponseWriter, r *http.Request) {
		if !a.knows(r.PathValue("id")) {
			w.WriteHeader(http.StatusNotFound)
		}
		a.release(r.PathValue("id"))
	})
	return mux
}
