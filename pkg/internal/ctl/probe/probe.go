// Package probe proves that a plugin runs, by asking for its VERSION.
package probe

import (
	"fmt"
	"os"
	"time"

	"github.com/containernetworking/cni/pkg/version"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
)

const timeout = 10 * time.Second

// Versions returns the spec versions that the plugin at path supports.
func Versions(path string) ([]string, error) {
	// Plugins built on early libraries insist on the other variables even for VERSION.
	call := chain.Call{Verb: chain.Version, NetNS: "dummy", IfName: "dummy", Path: "dummy", Env: os.Environ()}
	stdin := []byte(`{"cniVersion":"` + version.Current() + `"}`)
	stdout, err := chain.Run(path, call, func() []byte { return stdin }, time.Now().Add(timeout))
	if err != nil {
		return nil, fmt.Errorf("VERSION failed: %w", err)
	}
	info, err := (&version.PluginDecoder{}).Decode(stdout)
	if err != nil {
		return nil, fmt.Errorf("it answers VERSION with %.200q, which is no list of versions", stdout)
	}
	return info.SupportedVersions(), nil
}
