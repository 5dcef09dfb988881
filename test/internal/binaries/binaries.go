// Package binaries builds the programs that tests run, into .cache/ at the top
// of the repository. Each is built once per process, and a child process uses
// what its parent built. Several processes may build at the same time.
package binaries

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	rootVariable = "BACKSTOP_TEST_ROOT"
	builtPrefix  = "BACKSTOP_TEST_BUILT_"
	raceDir      = "race/"
	plugins      = "github.com/containernetworking/plugins/plugins/"
)

var (
	// root is found at start-up, before any test changes directory.
	root, errRoot = findRoot()

	// productDir keeps the product's programs apart when they are built with the race detector.
	productDir = map[bool]string{true: raceDir}[os.Getenv("BACKSTOP_TEST_RACE") != ""]

	backstop  = once(productDir+"backstop", ".", "./plugin")
	ctl       = once(productDir+"backstopctl", ".", "./installer")
	fake      = once("fake", ".", "./test/internal/fake/provider")
	reference = once("reference/", "tools",
		plugins+"ipam/host-local", plugins+"ipam/static",
		plugins+"main/bridge", plugins+"main/host-device", plugins+"main/loopback", plugins+"main/macvlan", plugins+"main/ptp",
		plugins+"meta/bandwidth", plugins+"meta/firewall", plugins+"meta/portmap", plugins+"meta/tuning")
)

// Backstop returns the path of the plugin.
func Backstop() (string, error) { return backstop() }

// Ctl returns the path of backstopctl.
func Ctl() (string, error) { return ctl() }

// Fake returns the path of the fake provider.
func Fake() (string, error) { return fake() }

// Reference returns the folder that holds the reference plugins.
func Reference() (string, error) { return reference() }

// Root returns the top folder of the repository.
func Root() (string, error) { return root, errRoot }

// Built returns the paths of what this process and its parents have built or were given.
func Built() (paths []string) {
	for _, entry := range os.Environ() {
		if name, path, _ := strings.Cut(entry, "="); strings.HasPrefix(name, builtPrefix) && path != "" {
			paths = append(paths, path)
		}
	}
	return paths
}

func findRoot() (string, error) {
	if dir := os.Getenv(rootVariable); dir != "" {
		return dir, nil
	}
	dir, err := os.Getwd()
	if err != nil {
		return "", fmt.Errorf("find the repository: %w", err)
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "tools", "go.mod")); err == nil {
			return dir, os.Setenv(rootVariable, dir)
		}
	}
	return "", errors.New("run this from inside the Backstop repository")
}

// once returns a function that builds packages of a module as name, which is a
// folder if it ends in a slash.
func once(name, module string, packages ...string) func() (string, error) {
	variable := builtPrefix + strings.ToUpper(filepath.Base(name))
	return sync.OnceValues(func() (string, error) {
		if path := os.Getenv(variable); path != "" {
			return path, nil
		}
		if errRoot != nil {
			return "", errRoot
		}
		path, err := build(name, module, packages)
		if err != nil {
			return "", fmt.Errorf("build %s: %w", name, err)
		}
		return path, os.Setenv(variable, path)
	})
}

func build(name, module string, packages []string) (string, error) {
	staging, final := filepath.Join(root, ".cache", "build"), filepath.Join(root, ".cache", "bin")
	lock, err := lockFile(filepath.Join(staging, filepath.Clean(name)+".lock"))
	if err != nil {
		return "", err
	}
	defer lock.Close()

	args := []string{"build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", staging + "/" + name}
	cgo := "CGO_ENABLED=0"
	if strings.HasPrefix(name, raceDir) {
		args, cgo = append(args, "-race"), "CGO_ENABLED=1"
	}
	cmd := exec.Command("go", append(args, packages...)...)
	cmd.Dir = filepath.Join(root, module)
	cmd.Env = append(os.Environ(), cgo)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return filepath.Join(final, name), publish(staging, final, name)
}

func lockFile(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// publish renames finished files into place, because go build removes its
// output before it writes it, and another test may be running that file.
func publish(staging, final, name string) error {
	return filepath.WalkDir(filepath.Join(staging, name), func(built string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		path := filepath.Join(final, strings.TrimPrefix(built, staging))
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		// A rename between two links to one file leaves both.
		if err := errors.Join(os.RemoveAll(path+".new"), os.Link(built, path+".new")); err != nil {
			return err
		}
		return errors.Join(os.Rename(path+".new", path), os.RemoveAll(path+".new"))
	})
}
