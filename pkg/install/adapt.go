package install

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/netconf"
)

const ipRanges = "ipRanges"

// draft is Backstop's conf on its way to the node.
type draft struct {
	data  []byte
	entry conflist.Plugin
	*settings.Settings
}

func (d *draft) set(changes ...netconf.Setting) (err error) {
	if d.data, err = netconf.Update(d.data, changes...); err != nil {
		return err
	}
	list, err := conflist.Parse(d.data, conflist.Defaults{})
	if err != nil {
		return err
	}
	d.entry = list.Plugins[slices.Index(list.Types(), settings.PluginType)]
	d.Settings, err = settings.FromList(list)
	return err
}

// adapt adds to conf what it takes for the node's provider to serve as before.
func (in *installer) adapt(conf []byte, p *plan) ([]byte, error) {
	d := &draft{data: conf}
	err := d.set()
	if err == nil && in.Runtime.SkipsUnusable && in.mayChoose(d, "skipUnusable") {
		err = d.set(netconf.Setting{Key: "skipUnusable", Value: json.RawMessage("true")})
	}
	// In minikube's tree pods are meant to have the bridge until a provider has come up.
	if err == nil && !in.Installed && in.Root != "" && in.Runtime.Distro == "minikube" && in.mayChoose(d, "readyFile") {
		err = d.set(netconf.Setting{Key: "readyFile", Value: conflist.Quote(settings.ReadyAuto)})
	}
	if err == nil && !in.isInPath() && d.Delegate == nil && in.mayChoose(d, "provider") {
		err = in.keepProvider(d, p)
	}
	if err == nil {
		err = d.set(in.capabilities(d)...)
	}
	return d.data, err
}

// mayChoose reports whether the operator has left a key to the installer.
func (in *installer) mayChoose(d *draft, key string) bool {
	return d.entry.Keys.Get(key) == nil && !slices.ContainsFunc(in.opts.Settings, func(s netconf.Setting) bool { return s.Key == key })
}

func (in *installer) isInPath() bool {
	return in.Installed && !in.Disabled && in.Reads(in.Runtime.Settings)
}

func (in *installer) discover(d *draft) *provider.Provider {
	c := *d.Settings
	c.ConfDir, c.ReadyFile = in.Root.Path(in.Config.ConfDir), ""
	return provider.Discover(&c, slices.Concat(in.BinDirs, c.BinDirs))
}

// keepProvider names the provider where Backstop would not find the runtime's by itself.
func (in *installer) keepProvider(d *draft, p *plan) error {
	pin := func(name string) error { return d.set(netconf.Setting{Key: "provider", Value: conflist.Quote(name)}) }
	if name := in.Runtime.OthersNetwork; name != "" && name != d.Network {
		if err := pin(name); err != nil {
			return fmt.Errorf("CRI-O's cni_default_network: %w", err)
		}
	}
	if in.Root != "" {
		return nil
	}
	chosen := in.ChosenWithoutBackstop()
	if len(chosen) == 0 || !chosen[0].Works {
		return nil
	}
	serving := chosen[0].Path
	if found := in.discover(d); found.File != serving && found.File != "" {
		p.note(`The runtime passes over %s, so "provider" is set to %s. To undo that: backstopctl install --provider=`, found.File, filepath.Base(serving))
		if err := pin(filepath.Base(serving)); err != nil {
			return err
		}
	}
	// Where the runtime does not try its plugins, one may be there and yet not run.
	if found := in.discover(d); found.State == provider.Broken || found.State == provider.Loop || found.File != serving {
		return fmt.Errorf("the runtime serves pods from %s, and Backstop could not: %w", serving, found.Err)
	}
	return nil
}

// capabilities declares what the provider asks for, since a runtime passes on nothing else.
func (in *installer) capabilities(d *draft) (changes []netconf.Setting) {
	var wanted []string
	if list := in.discover(d).List; list != nil {
		wanted = provider.Capabilities(list)
	}
	for _, name := range wanted {
		if _, isSet := d.entry.Capabilities[name]; !isSet {
			changes = append(changes, netconf.Setting{Key: "capabilities." + name, Value: json.RawMessage("true")})
		}
	}
	if in.Runtime.WaitsForRanges && !slices.Contains(wanted, ipRanges) {
		changes = append(changes, netconf.Setting{Key: "capabilities." + ipRanges})
	}
	return changes
}
