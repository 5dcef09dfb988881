package provider

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// The reasons for which a binary counts as missing.
var (
	ErrAbsent        = errors.New("absent")
	ErrEmpty         = errors.New("empty")
	ErrNotExecutable = errors.New("not executable")
	ErrOtherMachine  = errors.New("not a program for this machine")
)

// ErrUnreadable says that a binary may be there or not.
var ErrUnreadable = errors.New("unreadable")

// Binary is a plugin that looks able to run.
type Binary struct {
	// Name is the plugin's type, and the base of Path.
	Name, Path string
	// Info describes the file, with symlinks resolved.
	Info os.FileInfo
}

// MissingError says why a plugin's binary cannot be used, and where it was sought.
type MissingError struct {
	Name string
	Dirs []string
	// Path is the unusable file, if there is one.
	Path   string
	Reason error
}

// Error avoids the words "not found", which make containerd drop a DEL error.
func (e *MissingError) Error() string {
	where := "[" + strings.Join(e.Dirs, " ") + "]"
	if e.Path == "" {
		return fmt.Sprintf("binary %q is absent from %s", e.Name, where)
	}
	return fmt.Sprintf("binary %q, sought in %s, is %v (%s)", e.Name, where, e.Reason, e.Path)
}

func (e *MissingError) Unwrap() error { return e.Reason }

// FindBinary returns the first usable binary of that name in dirs, or a *MissingError.
func FindBinary(name string, dirs []string) (Binary, error) {
	missing := &MissingError{Name: name, Dirs: dirs, Reason: ErrAbsent}
	for _, dir := range dirs {
		path := filepath.Join(dir, name)
		info, err := Inspect(path)
		if err == nil {
			return Binary{Name: name, Path: path, Info: info}, nil
		}
		if missing.Path == "" && !errors.Is(err, ErrAbsent) || errors.Is(err, ErrUnreadable) {
			missing.Path, missing.Reason = path, err
		}
	}
	return Binary{}, missing
}

// Inspect judges a file without running it. The error is one of those above.
func Inspect(path string) (os.FileInfo, error) {
	var mount unix.Statfs_t
	info, err := os.Stat(path)
	switch {
	case err != nil && !safefile.IsAbsent(err):
		return nil, fmt.Errorf("%w: %w", ErrUnreadable, err)
	case err != nil || !info.Mode().IsRegular():
		return nil, ErrAbsent
	case info.Size() == 0:
		return nil, ErrEmpty
	case info.Mode()&0o111 == 0, unix.Statfs(path, &mount) == nil && mount.Flags&unix.ST_NOEXEC != 0:
		return nil, ErrNotExecutable
	}
	f, err := safefile.Open(path, os.O_RDONLY, 0)
	if err != nil {
		return info, nil // An unreadable program may still run.
	}
	defer f.Close()
	var header [20]byte
	if n, err := f.Read(header[:]); err == nil && !runsHere(header[:n]) {
		return nil, ErrOtherMachine
	}
	return info, nil
}

func runsHere(header []byte) bool {
	if bytes.HasPrefix(header, []byte("#!")) {
		return true
	}
	const dataAt, bigEndian, machineAt = 5, 2, 18
	if len(header) < machineAt+2 || !bytes.HasPrefix(header, []byte("\x7fELF")) {
		return false
	}
	machine := binary.LittleEndian.Uint16(header[machineAt:])
	if header[dataAt] == bigEndian {
		machine = binary.BigEndian.Uint16(header[machineAt:])
	}
	native := nativeMachines()
	return native == nil || slices.Contains(native, machine)
}

// nativeMachines returns the ELF machine numbers that this kernel may run. A
// 64-bit kernel runs its 32-bit sibling, and a 32-bit Backstop may be on one.
func nativeMachines() []uint16 {
	switch runtime.GOARCH {
	case "amd64", "386":
		return []uint16{unix.EM_X86_64, unix.EM_386}
	case "arm64", "arm":
		return []uint16{unix.EM_AARCH64, unix.EM_ARM}
	case "ppc64le":
		return []uint16{unix.EM_PPC64}
	case "s390x":
		return []uint16{unix.EM_S390}
	case "riscv64":
		return []uint16{unix.EM_RISCV}
	}
	return nil
}
