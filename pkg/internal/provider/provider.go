// Package provider finds the node's real network provider and judges whether
// it can serve. It runs nothing and changes nothing.
package provider

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/config"
	"github.com/cni-backstop/backstop/pkg/internal/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/safefile"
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
}

// Discover finds the provider of c, with its binaries sought in dirs.
func Discover(c *config.Config, dirs []string) *Provider {
	p := &Provider{List: c.Delegate}
	var err error
	if p.List == nil {
		p.File, p.List, err = firstConf(c)
	}
	switch {
	case err != nil:
		return p.is(Broken, cnierr.New(cnierr.Config, "the provider's conf is unusable: %w", err))
	case p.List == nil && c.Provider != "":
		return p.is(Missing, fmt.Errorf("no provider conf named %q is in %s", c.Provider, c.ConfDir))
	case p.List == nil:
		return p.is(Missing, fmt.Errorf("no provider conf is in %s", c.ConfDir))
	case CallsBackstop(c, p.List):
		return p.is(Loop, LoopError(p.String()))
	}
	if c.ReadyFile != "" {
		if _, err := os.Stat(c.ReadyFile); err != nil {
			return p.is(Missing, fmt.Errorf("%s is not ready: its readyFile %s is absent", p, c.ReadyFile))
		}
	}
	return p.findBinaries(dirs)
}

// DiscoverPatiently is Discover, but rereads a broken conf for up to a second,
// because many providers write theirs in place.
func DiscoverPatiently(c *config.Config, dirs []string, deadline time.Time) *Provider {
	const patience, pause = time.Second, 50 * time.Millisecond
	for start := time.Now(); ; time.Sleep(pause) {
		p := Discover(c, dirs)
		if p.State != Broken || errors.Is(p.Err, safefile.ErrTooLarge) ||
			time.Since(start) >= patience || time.Until(deadline) < pause {
			return p
		}
	}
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

func firstConf(c *config.Config) (string, *conflist.List, error) {
	paths, err := conflist.Files(c.ConfDir)
	if err != nil {
		return "", nil, err
	}
	isNamedFile := func(path string) bool { return filepath.Base(path) == c.Provider }
	byFile := slices.ContainsFunc(paths, isNamedFile)
	for _, path := range paths {
		if byFile && !isNamedFile(path) {
			continue
		}
		name := c.Provider
		if byFile {
			name = ""
		}
		if list, err := loadCandidate(c, path, name); list != nil || err != nil {
			return path, list, err
		}
	}
	return "", nil, nil
}

// loadCandidate returns neither a list nor an error for a file to pass over.
// If network is set, every other network is passed over.
func loadCandidate(c *config.Config, path, network string) (*conflist.List, error) {
	if filepath.Base(path) == config.FileName {
		return nil, nil
	}
	data, err := safefile.Read(path)
	if safefile.IsAbsent(err) {
		return nil, nil
	}
	var list *conflist.List
	if err == nil {
		list, err = conflist.ParseFile(path, data)
	}
	if err != nil {
		if isKubeconfig(data) || network != "" && !bytes.Contains(data, conflist.Quote(network)) {
			return nil, nil
		}
		return nil, err
	}
	if IsOwnConf(c, list) || IsLoopbackOnly(list) || network != "" && list.Name != network {
		return nil, nil
	}
	return list, nil
}

// isKubeconfig recognises the credentials that providers keep beside their confs.
func isKubeconfig(data []byte) bool {
	return bytes.Contains(data, []byte("clusters")) && bytes.Contains(data, []byte("contexts")) &&
		!bytes.Contains(data, []byte("cniVersion"))
}

// IsLoopbackOnly reports whether list attaches nothing but lo.
func IsLoopbackOnly(list *conflist.List) bool {
	return !slices.ContainsFunc(list.Plugins, func(p conflist.Plugin) bool { return p.Type != "loopback" })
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
func Recorded(list *conflist.List, dirs []string) *Provider {
	return (&Provider{List: list}).findBinaries(dirs)
}
