// Package provider finds the node's real network provider and judges whether
// it can serve. It runs nothing.
package provider

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/noun/profile"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// State is one row of the ADD table.
type State string

// Only Missing lets a pod use the bridge.
const (
	Complete   State = "complete"
	Missing    State = "missing"
	Incomplete State = "incomplete"
	Broken     State = "broken"
	Loop       State = "loop"
)

// Provider is what discovery found.
type Provider struct {
	State State
	// Err says why the state is not Complete, with the code that ADD gives.
	Err error
	// File is empty for an inline delegate, and when there is no conf.
	File string
	// List is nil when there is no conf or it does not parse.
	List *conflist.List
	// Binaries has one entry for each plugin of a Complete provider.
	Binaries []Binary
	Profile  profile.Profile
	// Inner is the Complete provider behind one that has adopted Backstop's conf.
	Inner *Provider
}

// Discover finds the provider of c, with its binaries sought in dirs.
func Discover(c *settings.Settings, dirs []string) *Provider {
	p := &Provider{List: c.Delegate}
	var err error
	if p.List == nil {
		p.File, p.List, err = firstConf(c, dirs)
	}
	if c.Wrapper != nil && c.Provider != "" && p.List == nil && err == nil { // It is the wrapper that is named.
		unnamed := *c
		unnamed.Provider = ""
		return Discover(&unnamed, dirs)
	}
	switch {
	case err != nil:
		return p.is(Broken, cnierr.New(cnierr.Config, "the provider's conf is unusable: %w", err))
	case c.Wrapper != nil && (p.List == nil || p.List.Name == *c.Wrapper):
		return p.is(Loop, LoopError("the provider"))
	case p.List == nil && c.Provider != "":
		return p.is(Missing, fmt.Errorf("no provider conf named %q is in %s", c.Provider, c.ConfDir))
	case p.List == nil:
		return p.is(Missing, fmt.Errorf("no provider conf is in %s", c.ConfDir))
	case CallsBackstop(c, p.List):
		if found := p.through(c, dirs); found != p || p.State == Loop {
			return found
		}
	}
	p.Profile = profile.Of(p.List, c.ConfDir)
	switch absent, err := p.awaited(c.ReadyFile); {
	case err != nil:
		return p.is(Broken, cnierr.New(cnierr.IO, `cannot tell whether %s is ready: mend "readyFile": %w`, p, err))
	case absent != "":
		return p.is(Missing, fmt.Errorf("%s is not ready: %s", p, absent))
	}
	return p.findBinaries(dirs)
}

// awaited says what readyFile is still waiting for, if anything.
func (p *Provider) awaited(readyFile string) (absent string, err error) {
	switch readyFile {
	case "":
	case settings.ReadyAuto:
		return p.Profile.Sign()
	default:
		if _, err = os.Stat(readyFile); safefile.IsAbsent(err) {
			return "its readyFile " + readyFile + " is absent", nil
		}
	}
	return "", err
}

// Innermost returns the provider that gives pods their address.
func (p *Provider) Innermost() *Provider { return cmp.Or(p.Inner, p) }

// Identity tells providers apart that keep their addresses in different books.
func Identity(list *conflist.List) string {
	first := conflist.List{Plugins: list.Plugins[:min(1, len(list.Plugins))]}
	return strings.Join(append(first.Strings("type", "dataDir"), list.Name), " ")
}

// DiscoverPatiently is Discover, but rereads a broken conf for up to a second,
// because many providers write theirs in place.
func DiscoverPatiently(c *settings.Settings, dirs []string, deadline time.Time) *Provider {
	const patience, pause = time.Second, 50 * time.Millisecond
	for start := time.Now(); ; time.Sleep(pause) {
		p := Discover(c, dirs)
		if p.State != Broken || errors.Is(p.Err, safefile.ErrTooLarge) ||
			time.Since(start) >= patience || time.Until(deadline) < pause {
			return p
		}
	}
}

// NoticeReturn ends an absence if the provider is back. At other times it reads no conf.
func NoticeReturn(c *settings.Settings, s *state.Store, dirs []string) error {
	if s.History().Networks[c.Network].MissingSince.Uptime == 0 {
		return nil
	}
	return s.NoteAbsence(c.Network, Discover(c, dirs).State == Missing)
}

// String names the provider in a message.
func (p *Provider) String() string {
	if p.File == "" {
		return fmt.Sprintf("provider %q", p.List.Name)
	}
	return fmt.Sprintf("provider %q (%s)", p.List.Name, p.File)
}

func (p *Provider) is(state State, err error) *Provider {
	p.State, p.Err = state, err
	return p
}

func (p *Provider) findBinaries(dirs []string) *Provider {
	for i, plugin := range p.List.Plugins {
		binary, err := FindBinary(plugin.Type, dirs)
		switch {
		case errors.Is(err, ErrUnreadable):
			return p.is(Broken, cnierr.New(cnierr.IO, "%s: %w", p, err))
		case err != nil && i == 0:
			return p.is(Missing, fmt.Errorf("%s: %w", p, err))
		case err != nil:
			return p.is(Incomplete, cnierr.New(cnierr.TryAgain,
				`%s is incomplete: %w; install it, or add its folder to "binDirs"`, p, err))
		}
		p.Binaries = append(p.Binaries, binary)
	}
	return p.is(Complete, nil)
}

// Chain returns a Complete provider's plugins, ready to run.
func (p *Provider) Chain() chain.Chain {
	c := chain.Chain{List: p.List}
	for _, binary := range p.Binaries {
		c.Paths = append(c.Paths, binary.Path)
	}
	return c
}

// Recorded judges the binaries of a chain that is already known.
func Recorded(list *conflist.List, confDir string, dirs []string) *Provider {
	return (&Provider{List: list, Profile: profile.Of(list, confDir)}).findBinaries(dirs)
}
