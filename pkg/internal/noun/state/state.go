// Package state keeps Backstop's state on disk: a record for each attachment,
// the debts, tombstones, and what the node must remember.
//
// A steady-state ADD or DEL touches only its own files, so its cost does not
// grow with the state.
package state

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash/fnv"
	"net/url"
	"path/filepath"
	"strconv"

	"github.com/cni-backstop/backstop/pkg/internal/sys/clock"
)

// Format is the version of every file that this release writes.
const Format = 1

// buckets is the number of folders over which debts, and tombstones, are spread.
const buckets = 64

// Store is one state folder. Opening it touches nothing.
type Store struct {
	Dir   string
	Clock clock.Clock
}

// Open returns the store in dir.
func Open(dir string) *Store {
	return &Store{Dir: dir, Clock: clock.New()}
}

// Key identifies an attachment.
type Key struct {
	ContainerID string `json:"containerID"`
	IfName      string `json:"ifname"`
}

// FileName returns a name that is safe in a path, whatever the key holds.
func (k Key) FileName() string {
	return containerPrefix(k.ContainerID) + url.QueryEscape(k.IfName)
}

func containerPrefix(containerID string) string {
	const longest = 128
	name := url.QueryEscape(containerID)
	if len(name) > longest {
		sum := sha256.Sum256([]byte(containerID))
		name = "=" + hex.EncodeToString(sum[:]) // Escaping never yields '='.
	}
	return name + "@"
}

func (s *Store) path(elements ...string) string {
	return filepath.Join(s.Dir, filepath.Join(elements...))
}

func hash(s string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(s)) // Never fails.
	return h.Sum64()
}

func hashText(s string) string {
	return fmt.Sprintf("%016x", hash(s))
}

func bucketOf(s string) string {
	return strconv.FormatUint(hash(s)%buckets, 10)
}
