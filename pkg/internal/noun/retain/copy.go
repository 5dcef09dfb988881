package retain

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// sums maps the binaries of a set to their SHA-256.
type sums map[string]string

// fill puts a set's binaries in its folder. The caller holds the shelf's lock.
func (s Shelf) fill(set Set) error {
	if err := safefile.MakeDir(s.path(set.ID)); err != nil {
		return err
	}
	copies, made := s.copies(), sums{}
	for _, binary := range set.binaries {
		path := s.path(set.ID, binary.Name)
		sum, err := place(binary, path, copies)
		if err != nil {
			return err
		}
		made[binary.Name], copies[sum] = sum, path
	}
	data, err := json.Marshal(made)
	if err != nil {
		return err
	}
	return safefile.Write(s.path(set.ID, sumsFile), data, 0o600)
}

// copies maps each content on the shelf to a file that has it.
func (s Shelf) copies() map[string]string {
	copies := map[string]string{}
	ids, _ := safefile.List(s.dir)
	for _, id := range ids {
		var set sums
		if data, err := safefile.Read(s.path(id, sumsFile)); err == nil && json.Unmarshal(data, &set) == nil {
			for name, sum := range set {
				copies[sum] = s.path(id, name)
			}
		}
	}
	return copies
}

// place gives path the content of binary. It links only to the shelf's own
// copies: installers overwrite the original in place.
func place(binary provider.Binary, path string, copies map[string]string) (string, error) {
	source, err := safefile.Open(binary.Path, os.O_RDONLY, 0)
	if err != nil {
		return "", err
	}
	defer source.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, source); err != nil {
		return "", err
	}
	sum := hex.EncodeToString(hash.Sum(nil))
	if err := checkUnchanged(source, binary); err != nil {
		return "", err
	}
	if twin := copies[sum]; twin != "" && safefile.CheckPrivate(twin) == nil && (twin == path || os.Link(twin, path) == nil) {
		return sum, nil
	}
	return sum, safefile.Replace(path, 0o700, func(target *os.File) error {
		if err := checkRoom(target, binary.Info.Size()); err != nil {
			return err
		}
		if _, err := source.Seek(0, io.SeekStart); err != nil {
			return err
		}
		if _, err := io.Copy(target, source); err != nil {
			return err
		}
		return checkUnchanged(source, binary)
	})
}

func checkUnchanged(source *os.File, binary provider.Binary) error {
	info, err := source.Stat()
	if err == nil && versionOf(info) != versionOf(binary.Info) {
		return fmt.Errorf("%s changed while it was copied", binary.Path)
	}
	return err
}

// checkRoom keeps a copy from taking the space that records need.
func checkRoom(target *os.File, size int64) error {
	const spare = 1 << 20
	var fs unix.Statfs_t
	switch err := unix.Fstatfs(int(target.Fd()), &fs); {
	case err != nil:
		return err
	case fs.Flags&unix.ST_NOEXEC != 0:
		return errors.New(`stateDir is mounted noexec: move it, or set "teardown.retain" to false`)
	case fs.Blocks > 0 && fs.Bavail*uint64(fs.Bsize) < uint64(size+spare):
		return fmt.Errorf("stateDir has no room for %d bytes", size)
	}
	return nil
}
