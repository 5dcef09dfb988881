// Package state keeps Backstop's state on disk: a record for each attachment,
// the debts, tombstones, and what the node must remember.
//
// A steady-state ADD or DEL touches only its own files, so its cost does not
// grow with the state.
package state

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/fnv"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/cni/hostlocal"
	"github.com/cni-backstop/backstop/pkg/internal/sys/clock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Format is the version of every file that this release writes.
const Format = 1

// buckets is the number of folders over which debts, and tombstones, are spread.
const buckets = 64

// Store is one state folder, for one call or pass. Opening it touches nothing.
type Store struct {
	Dir   string
	Clock clock.Clock

	history *History
}

// Open returns the store in dir.
func Open(dir string) *Store {
	return &Store{Dir: dir, Clock: clock.New()}
}

// Key identifies an attachment.
type Key struct {
	ContainerID string `json:"containerID"`
	IfName      string `json:"ifname"`
	// Inner marks the second record of a pod whose provider has adopted
	// Backstop's conf: that of the provider behind it.
	Inner bool `json:"inner,omitempty"`
}

const innerSuffix = "@inner"

// Outer returns the key by which the runtime knows the attachment.
func (k Key) Outer() Key { return Key{ContainerID: k.ContainerID, IfName: k.IfName} }

// FileName returns a name that is safe in a path, whatever the key holds.
func (k Key) FileName() string {
	if k.Inner {
		return k.Outer().FileName() + innerSuffix
	}
	return containerPrefix(k.ContainerID) + url.QueryEscape(k.IfName)
}

// Owner returns the key as a lease names it.
func (k Key) Owner() hostlocal.Owner {
	return hostlocal.Owner{ContainerID: k.ContainerID, IfName: k.IfName}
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

// KeyOfFile undoes FileName for the file of a record. A hashed ID stays hashed.
func KeyOfFile(path string) Key {
	name, isInner := strings.CutSuffix(filepath.Base(path), innerSuffix)
	id, ifName, isWhole := strings.Cut(name, "@")
	if !isWhole { // The interface itself has that name.
		ifName, isInner = innerSuffix[1:], false
	}
	ifName, _ = url.QueryUnescape(ifName) // An ID has nothing to escape.
	return Key{ContainerID: id, IfName: ifName, Inner: isInner}
}

// CheckWritable fails unless there is room for what one ADD writes.
func (s *Store) CheckWritable() error {
	const room = 16 << 10
	path := safefile.TempPath(filepath.Join(s.Dir, "probe"))
	f, err := safefile.Create(path, os.O_WRONLY)
	if err != nil {
		return err
	}
	_, err = f.Write(make([]byte, room))
	return errors.Join(err, f.Close(), safefile.Remove(path))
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
