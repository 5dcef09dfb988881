package unwind

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/containernetworking/plugins/pkg/ns"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/judge/policy"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// TimeFor returns how long the teardown may take. The default of timeouts.del
// gives way to a provider that is known to need more.
func (t *Teardown) TimeFor() time.Duration {
	const others = 3 * time.Second
	if t.timeout != settings.Default().Timeouts.Del {
		return t.timeout
	}
	return max(t.timeout, t.Profile.DelTime+others)
}

// UseFreshNamespace gives the plugins an empty namespace, which is no pod's, until done is called.
func (t *Teardown) UseFreshNamespace() (done func()) {
	fresh, err := ns.TempNetNS()
	if t.Warn(err); err != nil {
		return func() {}
	}
	t.Call.NetNS = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fresh.Fd())
	return func() { t.Call.NetNS, _ = "", fresh.Close() } // Nothing was written to it.
}

// runMain runs the first plugin of the chain, whose profile says what its answer is worth.
func (t *Teardown) runMain(run func() error) error {
	hasCache, err := t.keepCache()
	if err != nil {
		return chain.Unrunnable(fmt.Errorf("its DEL needs a file that cannot be had: %w", err))
	}
	facts := policy.MainDel{Profile: t.Profile, IsLate: t.Call.NetNS == "", HasCache: hasCache, Refused: t.Record.Refused, Err: run()}
	if facts.Err == nil && t.Profile.SwallowsErrors {
		facts.NoSign = t.Profile.NoSign()
	}
	return policy.Believe(facts)
}

// keepCache notes the file without which the provider's DEL frees nothing, or
// puts it back: even a DEL that fails deletes it.
func (t *Teardown) keepCache() (isThere bool, err error) {
	if t.Profile.CacheDir == "" {
		return false, nil
	}
	rec, path := t.Record, filepath.Join(t.Profile.CacheDir, t.Record.ContainerID)
	data, err := safefile.ReadOwn(path, safefile.MaxSize)
	switch {
	case err == nil && rec.ProviderCache == nil && json.Valid(data) && len(data) > len("[]"):
		t.Warn(rec.Note(state.Change{ProviderCache: data}))
	case safefile.IsAbsent(err) && rec.ProviderCache == nil:
		return false, nil
	case safefile.IsAbsent(err):
		err = cmp.Or(safefile.MakeDir(t.Profile.CacheDir), safefile.Write(path, rec.ProviderCache, 0o600))
	}
	return err == nil, err
}

// ClearAll sweeps every interface of the container that has a lease, for a
// provider that will never be asked again. None of them may be live.
func (t *Teardown) ClearAll(deadline time.Time) error {
	target := t.target()
	names, err := target.Interfaces()
	for _, target.IfName = range append(names, target.IfName) {
		err = errors.Join(err, target.Run(deadline))
	}
	if t.Profile.CacheDir != "" {
		err = errors.Join(err, safefile.Remove(filepath.Join(t.Profile.CacheDir, t.Record.ContainerID)))
	}
	return err
}
