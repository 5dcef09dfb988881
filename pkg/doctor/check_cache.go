package doctor

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/rtcache"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/sys/podns"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

var podProviderGone = check{
	code: "pod-provider-gone", severity: Error,
	summary: "Pods were attached by a provider that is no longer installed, so deleting them will hang or leak",
	remedy:  "Run 'backstopctl install', which needs no restart, or put the provider's binary back.",
	find: func(f *facts) []Finding {
		if f.inPath {
			return nil
		}
		var evidence []string
		for _, e := range rtcache.Read(rtcache.Dir).Entries {
			// Old runtimes do not cache the namespace, but then the sandbox is on their list.
			if !podns.Exists(e.NetNS) && !f.hasSandbox(e.ContainerID) {
				continue
			}
			for _, name := range e.List.Types() {
				if _, err := provider.FindBinary(name, f.BinDirs); err != nil && isPod(e) {
					evidence = append(evidence, fmt.Sprintf("%s (sandbox %.12s) is on network %q: %v", chain.Pod(e.Args()), e.ContainerID, e.NetworkName, err))
					break
				}
			}
		}
		return found(evidence...)
	},
}

// isPod passes over the entries of podman, nerdctl and Nomad, which have plugin folders of their own.
func isPod(e *rtcache.Entry) bool {
	return chain.Arg(e.Args(), "K8S_POD_NAMESPACE") != ""
}

var cacheCorrupt = check{
	code: "cache-corrupt", severity: Warning,
	summary: "Files in the runtime's CNI cache are corrupt, which on containerd 1.x fails their pods' DEL",
	remedy:  "Run 'backstopctl doctor --fix', which removes them as newer runtimes do.",
	find: func(f *facts) []Finding {
		names, err := safefile.List(rtcache.Dir)
		f.couldNotRead(err)
		var paths []string
		for _, name := range names {
			paths = append(paths, rtcache.Dir+"/"+name)
		}
		// The runtime writes these in place, so only one that stays torn counts.
		if paths = filter(paths, isTorn); len(paths) > 0 {
			time.Sleep(500 * time.Millisecond)
			paths = filter(paths, isTorn)
		}
		findings := found(slices.Clone(paths)...)
		for i := range findings {
			findings[i].repair = func() ([]string, error) { return removeTorn(paths) }
		}
		return findings
	},
}

// isTorn is true only for a file that is not even JSON. A format that is merely
// unknown here may mean something to the runtime.
func isTorn(path string) bool {
	data, err := safefile.Read(path)
	return err == nil && !json.Valid(data)
}

func removeTorn(paths []string) (done []string, err error) {
	for _, path := range filter(paths, isTorn) {
		if removeErr := safefile.Remove(path); removeErr != nil {
			err = errors.Join(err, removeErr)
		} else {
			done = append(done, "removed "+path)
		}
	}
	return done, err
}
