package inventory

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/cni-backstop/backstop/pkg/internal/cni/rtcache"
	"github.com/cni-backstop/backstop/pkg/internal/judge/policy"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/podns"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Judge gives the verdict on a record.
func (inv *Inventory) Judge(rec *state.Record) *Attachment {
	a := &Attachment{Record: rec, Life: Live, IsRecorded: true}
	switch {
	case rec.Debt != nil:
		a.Life = Owed
	case !inv.store.IsOfThisBoot(rec):
		a.Life, a.Why = Dead, state.RebootReason
	case rec.State == state.Owed, rec.State == state.Deleting && !inv.MayBeRetried(rec):
		a.Life, a.Why = Dead, "its teardown was interrupted"
	case rec.HadNetNS:
		a.Life, a.Why = askKernel(rec, func() bool { return inv.isCached(rec.Network, rec.Key, rec.CacheEntry) != policy.No })
	}
	return a
}

// IsDetached reports whether the pod has surely lost its interface, as to a DEL
// that went past Backstop. An ADD in progress may be about to make one.
func (a *Attachment) IsDetached() bool {
	isStarting := a.State == state.Intent && a.MayLive() != policy.No
	return a.Why == state.RebootReason || !isStarting && policy.AnswerOf(podns.HasLink(a.NetNS, a.IfName)) == policy.No
}

// MayBeRetried reports whether rec's first DEL is so recent that the runtime may send another.
func (inv *Inventory) MayBeRetried(rec *state.Record) bool {
	return rec.State == state.Deleting && inv.store.IsOfThisBoot(rec) && rec.DelBegan != nil &&
		inv.store.Clock.Since(*rec.DelBegan) < inv.settings.Teardown.Patience
}

// askKernel takes a namespace that has lost its path for ended only with more
// proof: the host's end of a veth pair goes with it, and a runtime that is done
// with a pod removes the path, and awaits no DEL.
func askKernel(rec *state.Record, mayAwaitDel func() bool) (Life, string) {
	nsErr := podns.Probe(rec.NetNS)
	if nsErr == nil {
		return Live, ""
	}
	hasVeth, hasLostLink := false, false
	for _, name := range rec.ParsedResult().HostInterfaces() {
		switch link, err := netlink.LinkByName(name); {
		case errors.As(err, &netlink.LinkNotFoundError{}):
			hasLostLink = true
		case err != nil:
			return Unknown, err.Error()
		case link.Type() == "veth":
			hasVeth = true
		}
	}
	switch {
	case hasVeth:
		return Live, ""
	case !errors.Is(nsErr, podns.ErrGone):
		return Unknown, nsErr.Error()
	case hasLostLink, rec.State == state.Intent, rec.NetNS != "" && errors.Is(nsErr, podns.ErrNoPath) && !mayAwaitDel():
		return Dead, "its namespace went without a DEL"
	}
	return Unknown, "the namespace of container " + rec.ContainerID + " is out of sight"
}

// isCached says whether the runtime has an entry for key under a network, or one of others.
func (inv *Inventory) isCached(network string, key state.Key, others ...string) (answer policy.Answer) {
	for _, dir := range inv.CacheDirs {
		others = append(others, filepath.Join(dir, rtcache.FileName(network, key.ContainerID, key.IfName)))
	}
	for _, path := range others {
		if _, err := os.Lstat(path); !safefile.IsAbsent(err) {
			answer = max(answer, policy.AnswerOf(err == nil, err))
		}
	}
	return answer
}

func (inv *Inventory) fromRecordFile(path string) *Attachment {
	switch rec, err := state.ReadRecord(path); {
	case err != nil:
		a := inv.unreadable(path, state.KeyOfFile(path), errors.Is(err, state.ErrDamaged), err)
		a.RecordErr = err
		return a
	case rec != nil:
		return inv.Judge(rec)
	}
	return nil
}

// unreadable judges a file from the outside. A power loss damages files, and ends their pods.
func (inv *Inventory) unreadable(path string, key state.Key, isDamaged bool, err error) *Attachment {
	a := &Attachment{Record: &state.Record{Key: key}, Life: Unknown, Why: err.Error()}
	info, statErr := os.Lstat(path)
	if inv.hasEnded(key) || isDamaged && statErr == nil && time.Since(info.ModTime()) > inv.store.Clock.Now().Uptime {
		a.Life = Dead
	} else if isDamaged {
		a.Why += "; if its pod is gone, remove that file"
	}
	return a
}

// hasEnded reports whether Backstop has torn key down, or owes that.
func (inv *Inventory) hasEnded(key state.Key) bool {
	tombstone := inv.store.Tombstone(key)
	return tombstone.State == state.Gone || tombstone.State == state.Owed
}
