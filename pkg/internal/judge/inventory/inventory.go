// Package inventory is the one answer to "what is on this node?". It judges
// each attachment from Backstop's records, the runtime's cache and the kernel.
// It changes nothing, and reads only as far as the question needs.
package inventory

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/rtcache"
	"github.com/cni-backstop/backstop/pkg/internal/judge/policy"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Life is the verdict on an attachment.
type Life string

// The verdicts.
const (
	// Live includes a pod that is starting or stopping.
	Live Life = "live"
	// Dead has ended, and no DEL can be counted on.
	Dead Life = "dead"
	// Owed is a debt that could not be moved among the debts.
	Owed    Life = "owed"
	Unknown Life = "unknown"
)

// Attachment is one interface of one container, with the verdict on it.
type Attachment struct {
	// Record has what is known, which may be no more than a part of the key.
	// Its Provider is empty if that could be any.
	*state.Record
	Life Life
	// Why explains Dead and Unknown.
	Why string
	// IsRecorded says that Record is Backstop's own, and sound. If it is false
	// and Record has a CacheEntry, a provider attached the pod without Backstop.
	IsRecorded bool
	// RecordErr says why the record that is there cannot be used.
	RecordErr error
}

// IsOlder reports whether a provider attached the pod without Backstop, which has no record of it.
func (a *Attachment) IsOlder() bool { return !a.IsRecorded && a.CacheEntry != "" }

// MayLive says whether the attachment must be spared.
func (a *Attachment) MayLive() policy.Answer {
	if a.Life == Unknown {
		return policy.Unknown
	}
	return policy.AnswerOf(a.Life == Live, nil)
}

// Inventory serves one call or pass.
type Inventory struct {
	// CacheDirs are the folders of the runtime's cache.
	CacheDirs []string

	settings *settings.Settings
	store    *state.Store

	all []*Attachment
	err error
	// settled has the attachments whose files need not be read again, by path.
	settled map[string]*Attachment
	// versions are those of the folders when they were listed. They are nil if a change might not show.
	versions []safefile.Version
	index    *index
}

// New returns the inventory of a store. It reads nothing yet.
func New(c *settings.Settings, s *state.Store) *Inventory {
	return &Inventory{CacheDirs: []string{rtcache.Dir, rtcache.DockerDir}, settings: c, store: s}
}

// Load returns the record of key if it is sound, and what kind it is.
func (inv *Inventory) Load(key state.Key) (*state.Record, policy.Record, error) {
	switch rec, err := inv.store.Load(key); {
	case errors.Is(err, state.ErrDamaged):
		return nil, policy.Damaged, err
	case errors.Is(err, state.ErrNewer):
		return nil, policy.OfNewerFormat, err
	case err != nil:
		return nil, policy.Unreadable, err
	case rec == nil:
		return nil, policy.NoRecord, nil
	case inv.store.IsOfThisBoot(rec):
		return rec, policy.OfThisBoot, nil
	default:
		return rec, policy.OfEarlierBoot, nil
	}
}

// MayLive is false only if key surely has no record of a live attachment.
func (inv *Inventory) MayLive(key state.Key) bool {
	rec, err := inv.store.Load(key)
	return err != nil || rec != nil && inv.Judge(rec).MayLive() != policy.No
}

// All returns every attachment that is not yet a debt or gone, as it was first
// read or last refreshed. With an error there may be more.
func (inv *Inventory) All() ([]*Attachment, error) {
	if inv.settled == nil {
		inv.Refresh()
	}
	return inv.all, inv.err
}

// Refresh takes in the attachments that have come or gone. If there are none, it lists nothing.
func (inv *Inventory) Refresh() {
	versions := inv.folderVersions()
	if versions != nil && slices.Equal(versions, inv.versions) {
		return
	}
	// An entry is written after its record, so in this order no entry is seen without it.
	entries, cacheErr := rtcache.Paths(inv.CacheDirs...)
	records, recordsErr := inv.store.RecordPaths()
	known := inv.settled
	inv.all, inv.err, inv.settled, inv.versions, inv.index = nil, cmp.Or(recordsErr, cacheErr), map[string]*Attachment{}, versions, nil
	read := func(path string, from func(string) *Attachment) *Attachment {
		a := known[path]
		if a == nil {
			a = from(path)
		}
		if a != nil && a.State == state.Attached && a.RecordErr == nil {
			inv.settled[path] = a
		} else if a != nil && a.MayLive() != policy.No {
			inv.versions = nil // Its file may still change.
		}
		return a
	}

	byKey, covered := map[state.Key]*Attachment{}, map[string]bool{}
	for _, path := range records {
		if a := read(path, inv.fromRecordFile); a != nil {
			inv.all, byKey[a.Key] = append(inv.all, a), a
			covered[rtcache.FileName(a.Network, a.ContainerID, a.IfName)] = a.IsRecorded
		}
	}
	for _, path := range entries {
		if covered[filepath.Base(path)] {
			continue
		}
		switch a := read(path, inv.fromCacheFile); {
		case a == nil:
		case byKey[a.Key] == nil, byKey[a.Key].Life == Dead && a.IsOlder() && a.Life != Dead:
			inv.all = append(inv.all, a)
		case byKey[a.Key].RecordErr != nil && a.State != "": // The entry tells what the record would have.
			unread := byKey[a.Key]
			unread.Record, unread.Life = a.Record, a.Life
		}
	}
	if inv.err != nil {
		inv.versions = nil
	}
}

// folderVersions returns nil while a folder has changed so lately that another
// change might leave its times as they are.
func (inv *Inventory) folderVersions() (versions []safefile.Version) {
	const coarsestTick = 2 * time.Second
	for _, dir := range append([]string{filepath.Join(inv.store.Dir, state.RecordsDir)}, inv.CacheDirs...) {
		var version safefile.Version
		if info, err := os.Stat(dir); err == nil {
			version = safefile.VersionOf(info)
		} else if !safefile.IsAbsent(err) {
			return nil
		}
		if time.Since(time.Unix(0, version.Changed)).Abs() < coarsestTick {
			return nil
		}
		versions = append(versions, version)
	}
	return versions
}
