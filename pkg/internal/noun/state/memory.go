package state

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/sys/clock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/hostns"
	"github.com/cni-backstop/backstop/pkg/internal/sys/quickjson"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

const memoryFile = "node.json"

// Memory is what the node remembers between calls. In a steady state it is only read.
type Memory struct {
	Format int `json:"format"`
	// Boot is the latest boot in which the records of earlier ones became debts.
	Boot string `json:"boot"`
	// Runtime is where the plugin is called from, in that boot.
	Runtime  hostns.Identity          `json:"runtime,omitzero"`
	Networks map[string]NetworkMemory `json:"networks,omitempty"`
	Bridges  map[string]BridgeMemory  `json:"bridges,omitempty"`
	// NextReplay says, for each provider with debts, when one is next due.
	NextReplay map[string]clock.Stamp `json:"nextReplay,omitempty"`
	// GivenUp counts the debts that were dropped for their age or number, or as damaged.
	GivenUp int `json:"givenUp,omitempty"`
}

// NetworkMemory is the history of the provider behind one of Backstop's networks.
type NetworkMemory struct {
	Served bool `json:"served,omitempty"`
	// ServedBoot is the latest boot in which the provider served a pod.
	ServedBoot string `json:"servedBoot,omitempty"`
	// MissingSince is when the present absence was first seen.
	MissingSince  clock.Stamp `json:"missingSince,omitzero"`
	LastAddFailed bool        `json:"lastAddFailed,omitempty"`
}

// BridgeMemory is a fallback bridge that this store has set up.
type BridgeMemory struct {
	Network string         `json:"network"`
	Subnets []netip.Prefix `json:"subnets"`
	// File is the name of the bridge's conflist.
	File string `json:"file"`
	// Up is set before the link or any rule is made, and cleared after the last is gone.
	Up bool `json:"up,omitempty"`
}

// Memory returns the node's memory. It is blank if the file is unusable.
func (s *Store) Memory() *Memory {
	m, _, _ := s.readMemory()
	return m
}

func (s *Store) readMemory() (*Memory, []byte, error) {
	m := &Memory{}
	data, err := safefile.Read(s.path(memoryFile))
	if err == nil {
		err = decode(data, m, &m.Format)
	}
	if err != nil {
		m = &Memory{Format: Format}
	}
	if m.Networks == nil {
		m.Networks = map[string]NetworkMemory{}
	}
	if m.Bridges == nil {
		m.Bridges = map[string]BridgeMemory{}
	}
	if m.NextReplay == nil {
		m.NextReplay = map[string]clock.Stamp{}
	}
	return m, data, err
}

// Remember durably applies change to the node's memory, and returns the result.
// The result holds the change even if it could not be saved.
func (s *Store) Remember(change func(*Memory)) (*Memory, error) {
	const patience = 5 * time.Second
	lock, lockErr := s.Lock("memory", time.Now().Add(patience))
	defer lock.Unlock()
	m, before, readErr := s.readMemory()
	change(m)
	after, err := quickjson.Marshal(m)
	switch {
	case err != nil || bytes.Equal(before, after):
	case lockErr != nil:
		err = lockErr
	case errors.Is(readErr, ErrNewer):
		err = readErr
	default:
		err = safefile.Write(s.path(memoryFile), after, 0o600)
	}
	if err != nil {
		return m, fmt.Errorf("update %s: %w", s.path(memoryFile), err)
	}
	return m, nil
}
