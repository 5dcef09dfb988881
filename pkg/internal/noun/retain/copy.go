package retain

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/state"
	"github.com/cni-backstop/backstop/pkg/internal/sys/flock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Copy makes a set whole, unless another call is doing so. The caller has a hold on it.
func (set Set) Copy(s *state.Store) error {
	dir := filepath.Join(s.Dir, setsDir, set.ID)
	lock, err := lockSet(s, dir)
	defer lock.Unlock()
	if _, sumsErr := os.Lstat(filepath.Join(dir, sumsFile)); sumsErr == nil || errors.Is(err, flock.ErrBusy) {
		return nil
	}
	if err == nil {
		err = errors.Join(Collect(s, whileInstalled), set.fill(s, dir))
	}
	if err != nil {
		return fmt.Errorf("retain the provider's binaries: %w", err)
	}
	return nil
}

func (set Set) fill(s *state.Store, dir string) error {
	if err := set.checkRoom(dir); err != nil {
		return err
	}
	byContent := map[string]string{}
	for _, other := range setDirs(s) {
		for name, sum := range readMap[string](other, sumsFile) {
			byContent[sum] = filepath.Join(other, filepath.Base(name))
		}
	}
	sums, sources := map[string]string{}, map[string]safefile.Version{}
	for _, binary := range set.binaries {
		path := filepath.Join(dir, binary.Name)
		sum, err := place(binary, path, byContent)
		if err != nil {
			return err
		}
		sums[binary.Name], byContent[sum], sources[binary.Path] = sum, path, safefile.VersionOf(binary.Info)
	}
	return errors.Join(safefile.SyncDir(filepath.Dir(dir)), writeMap(dir, sourcesFile, sources), writeMap(dir, sumsFile, sums))
}

// checkRoom comes before any reading, and keeps the copies from taking the space that records need.
func (set Set) checkRoom(dir string) error {
	size := int64(1 << 20)
	for _, binary := range set.binaries {
		size += binary.Info.Size()
	}
	var fs unix.Statfs_t
	switch err := unix.Statfs(dir, &fs); {
	case err != nil:
		return err
	case fs.Flags&unix.ST_NOEXEC != 0:
		return errors.New(`stateDir is mounted noexec: move it, or set "teardown.retain" to false`)
	case fs.Blocks > 0 && fs.Bavail*uint64(fs.Bsize) < uint64(size):
		return fmt.Errorf("stateDir has no room for %d bytes", size)
	}
	return nil
}

// place gives path the content of binary, and returns its SHA-256. It links
// only to other copies: installers overwrite the original in place.
func place(binary provider.Binary, path string, byContent map[string]string) (string, error) {
	source, err := safefile.Open(binary.Path, os.O_RDONLY, 0)
	if err != nil {
		return "", err
	}
	defer source.Close()
	copyTo := func(target io.Writer) error {
		_, err := source.Seek(0, io.SeekStart)
		if err == nil {
			_, err = io.Copy(target, source)
		}
		if info, statErr := source.Stat(); statErr != nil || safefile.VersionOf(info) != safefile.VersionOf(binary.Info) {
			return fmt.Errorf("%s changed while it was copied", binary.Path)
		}
		return err
	}
	hash := sha256.New()
	if err := copyTo(hash); err != nil {
		return "", err
	}
	sum := hex.EncodeToString(hash.Sum(nil))
	if twin := byContent[sum]; twin != "" && safefile.CheckPrivate(twin) == nil && os.Link(twin, path) == nil {
		return sum, nil
	}
	return sum, safefile.Replace(path, 0o700, func(target *os.File) error { return copyTo(target) })
}

// isInstalled reports whether the set in dir is what a new pod would get.
func isInstalled(dir string) bool {
	sources := readMap[safefile.Version](dir, sourcesFile)
	for path, version := range sources {
		if !hasVersion(path, version) {
			return false
		}
	}
	return len(sources) > 0
}

// readMap gives an empty map for a file that cannot be read, which costs a copy at most.
func readMap[T any](dir, name string) (m map[string]T) {
	data, _ := safefile.ReadOwn(filepath.Join(dir, name), safefile.MaxSize)
	_ = json.Unmarshal(data, &m)
	return m
}

func writeMap[T any](dir, name string, m map[string]T) error {
	data, _ := json.Marshal(m) // Strings and numbers always marshal.
	return safefile.Write(filepath.Join(dir, name), data, 0o600)
}
