package node

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/rtcache"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/verb/attach"
	"github.com/cni-backstop/backstop/pkg/internal/verb/request"
	"github.com/cni-backstop/backstop/pkg/internal/verb/teardown"
)

// The values of Provider.State.
const (
	ProviderComplete   = string(provider.Complete)
	ProviderMissing    = string(provider.Missing)
	ProviderIncomplete = string(provider.Incomplete)
	ProviderBroken     = string(provider.Broken)
	ProviderLoop       = string(provider.Loop)
)

// The values of Attachment.Via.
const (
	ViaProvider = string(state.ViaProvider)
	ViaFallback = string(state.ViaFallback)
)

// Attached is the Attachment.State of a pod that is neither starting nor stopping.
const Attached = string(state.Attached)

// Status is the node at one moment. Its attachments and debts are those of the
// whole state folder.
type Status struct {
	Provider    Provider     `json:"provider"`
	Fallback    Fallback     `json:"fallback"`
	Attachments []Attachment `json:"attachments"`
	Debts       []Debt       `json:"debts"`
	// DebtsGivenUp counts the debts that were ever dropped unpaid.
	DebtsGivenUp int `json:"debtsGivenUp"`
	// Unusable describes each record that is damaged or of a newer format.
	Unusable []string `json:"unusable,omitempty"`
}

// Provider is the network that the next ADD would go to.
type Provider struct {
	State string `json:"state"`
	// Reason says why the state is not "complete".
	Reason string `json:"reason,omitempty"`
	// Network and Plugins are empty if there is no usable conf, and File also
	// for an inline delegate.
	Network       string   `json:"network,omitempty"`
	File          string   `json:"file,omitempty"`
	Plugins       []string `json:"plugins,omitempty"`
	LastAddFailed bool     `json:"lastAddFailed"`
}

// Fallback is the built-in bridge.
type Fallback struct {
	// Refusal says why no pod may use the bridge, although the provider is missing.
	Refusal string `json:"refusal,omitempty"`
	// Bridge and Subnets are empty while there is no bridge.
	Bridge  string   `json:"bridge,omitempty"`
	Subnets []string `json:"subnets,omitempty"`
}

// Attachment is one interface of one pod.
type Attachment struct {
	// Pod is "namespace/name", or empty for a container that is no pod.
	Pod         string `json:"pod"`
	PodUID      string `json:"podUID,omitempty"`
	ContainerID string `json:"containerID"`
	IfName      string `json:"ifName"`
	// State is "intent", "attached" or "deleting".
	State string `json:"state"`
	Via   string `json:"via"`
	// Network is the name of the provider's network, or of the bridge's.
	Network string   `json:"network"`
	Plugins []string `json:"plugins,omitempty"`
	IPs     []string `json:"ips"`
	// Direct says that the provider attached the pod without Backstop, which
	// knows of it from the runtime's cache.
	Direct  bool      `json:"direct,omitempty"`
	Created time.Time `json:"created,omitzero"`
}

// Status reads the node's state. It changes nothing.
func (n *Node) Status() (*Status, error) {
	r := n.request()
	records, recordsErr := r.Store.Records()
	debts, debtsErr := r.Store.Debts()
	if err := cmp.Or(recordsErr, debtsErr); err != nil {
		return nil, readError(err)
	}
	p := provider.Discover(r.Config, r.Call.Dirs())
	s := &Status{
		Provider: describeProvider(r, p), Fallback: describeFallback(r, p),
		Attachments: directAttachments(r), Debts: []Debt{}, DebtsGivenUp: r.Memory.GivenUp,
	}
	for _, rec := range records.Records {
		if r.Store.IsLive(rec) && rec.Debt == nil {
			s.Attachments = append(s.Attachments, describeAttachment(rec))
		} else { // The next call files it among the debts.
			r.Store.OweAll(rec)
			debts.Records = append(debts.Records, rec)
		}
	}
	for _, debt := range debts.Records {
		s.Debts = append(s.Debts, describeDebt(r.Store, debt))
	}
	for _, file := range slices.Concat(records.Unusable, debts.Unusable) {
		s.Unusable = append(s.Unusable, file.Err.Error())
	}
	slices.SortStableFunc(s.Attachments, func(a, b Attachment) int { return cmp.Compare(a.Pod, b.Pod) })
	slices.SortStableFunc(s.Debts, func(a, b Debt) int { return cmp.Compare(b.AgeSeconds, a.AgeSeconds) })
	return s, nil
}

func readError(err error) error {
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("read Backstop's state, which only root can: %w", err)
	}
	return fmt.Errorf("read Backstop's state: %w", err)
}

func describeProvider(r *request.Request, p *provider.Provider) Provider {
	described := Provider{State: string(p.State), File: p.File, LastAddFailed: r.History().LastAddFailed}
	if p.Err != nil {
		described.Reason = p.Err.Error()
	}
	if p.List != nil {
		described.Network, described.Plugins = p.List.Name, p.List.Types()
	}
	return described
}

func describeFallback(r *request.Request, p *provider.Provider) Fallback {
	var f Fallback
	if p.State == provider.Missing {
		if err := attach.Refusal(r); err != nil {
			f.Refusal = err.Error()
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.Memory.Bridges)) {
		if b := r.Memory.Bridges[name]; b.Up && b.Network == r.Config.Network && f.Bridge != r.Config.Fallback.Bridge {
			f.Bridge, f.Subnets = name, texts(b.Subnets)
		}
	}
	return f
}

func directAttachments(r *request.Request) []Attachment {
	attachments := []Attachment{}
	for _, entry := range provider.Direct(r.Config, rtcache.Read(rtcache.Dir)) {
		if rec := teardown.RecordOf(r, entry); entry.MayBeLive() && !r.Store.Has(rec.Key) {
			a := describeAttachment(rec)
			a.Direct, a.Created = true, time.Time{}
			attachments = append(attachments, a)
		}
	}
	return attachments
}

func describeAttachment(rec *state.Record) Attachment {
	a := Attachment{
		Pod: rec.Pod(), PodUID: rec.PodUID(), ContainerID: rec.ContainerID, IfName: rec.IfName,
		State: string(rec.State), Via: string(rec.Via), Network: rec.Provider,
		IPs: texts(rec.ParsedResult().Addresses()), Created: time.Unix(rec.Unix, 0).UTC(),
	}
	if list, err := rec.List(); err == nil {
		a.Plugins = list.Types()
	}
	return a
}

func texts[T fmt.Stringer](values []T) []string {
	all := make([]string, len(values))
	for i, v := range values {
		all[i] = v.String()
	}
	return all
}
