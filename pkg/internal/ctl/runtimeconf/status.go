package runtimeconf

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/cri"
)

// askTimeout is short because every command asks, and has the files to fall back on.
const askTimeout = 5 * time.Second

// Network is what a running runtime says of its pod network.
type Network struct {
	// Complaint is empty while it is ready.
	Complaint string
	// Loaded has the confs that serve pods. Only containerd tells, and then Tells is set.
	Loaded []string
	Tells  bool
}

func (r Runtime) status() (cri.Status, error) {
	client, err := cri.Connect(r.Socket)
	if err != nil {
		return cri.Status{}, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	return client.Status(ctx, r.Name == Containerd)
}

// Network asks the runtime afresh.
func (r Runtime) Network() (Network, error) {
	status, err := r.status()
	var loaded struct {
		Networks []struct{ Config struct{ Name, Source string } }
	}
	n := Network{Complaint: status.Complaint, Tells: json.Unmarshal([]byte(status.Info["cniconfig"]), &loaded) == nil}
	for _, network := range loaded.Networks {
		if network.Config.Name != "cni-loopback" {
			n.Loaded = append(n.Loaded, network.Config.Source)
		}
	}
	return n, err
}

func askContainerd(r *Runtime) (*Settings, error) {
	status, err := r.status()
	if err != nil {
		return nil, err
	}
	var config struct {
		CNI        cniKeys
		Containerd struct {
			Runtimes map[string]struct{ CNIConfDir string }
		}
	}
	if json.Unmarshal([]byte(status.Info["config"]), &config) != nil || config.CNI.ConfDir == "" {
		return nil, errors.New("its status has no CNI settings")
	}
	for _, handler := range config.Containerd.Runtimes {
		if handler.CNIConfDir != "" {
			r.HandlerConfDirs = append(r.HandlerConfDirs, handler.CNIConfDir)
		}
	}
	slices.Sort(r.HandlerConfDirs)
	s := &Settings{BinDirs: []string{StandardBinDir}, MaxConfNum: 1}
	config.CNI.applyTo(s)
	return s, nil
}
