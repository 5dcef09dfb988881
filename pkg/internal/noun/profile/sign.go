package profile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// patience bounds one call of Sign. A live listener answers in microseconds.
const patience = 250 * time.Millisecond

// sign shows that a provider has come up. Of a socket and a port, either will do.
type sign struct {
	file   string
	socket string
	// port is a TCP port of 127.0.0.1.
	port int
	// awaitsRange is set while the conf lacks the addresses that the agent adds.
	awaitsRange bool
}

// Sign looks for the provider's sign of readiness, in the caller's mount and
// network namespaces. It returns a phrase that says what is absent, or an error
// if it could not tell, or neither if the sign is there or none is known.
func (p Profile) Sign() (absent string, err error) {
	deadline := time.Now().Add(patience)
	for _, s := range p.signs {
		missing, failure := s.look(deadline)
		if missing != "" {
			return missing, nil
		}
		err = cmp.Or(err, failure)
	}
	return "", err
}

// NoSign is Sign for a caller that needs the sign to be there: it says why that is not sure.
func (p Profile) NoSign() string {
	absent, err := p.Sign()
	if err != nil {
		return err.Error()
	}
	return absent
}

// SignPaths returns the files and sockets that Sign looks at. A port has no
// path and an agent can die without a change to its socket, so watching them
// does not replace polling.
func (p Profile) SignPaths() []string {
	var paths []string
	for _, s := range p.signs {
		if path := cmp.Or(s.file, s.socket); path != "" {
			paths = append(paths, path)
		}
	}
	return paths
}

func (s sign) look(deadline time.Time) (absent string, err error) {
	switch {
	case s.awaitsRange:
		return "its conf has no address range yet", nil
	case s.file != "":
		if _, err = os.Stat(s.file); safefile.IsAbsent(err) {
			return s.file + " is absent", nil
		}
		return "", err
	}
	var silent []string
	accepts := func(name string, family int, address syscall.Sockaddr) bool {
		failure := connect(family, address, deadline)
		if safefile.IsAbsent(failure) || errors.Is(failure, syscall.ECONNREFUSED) {
			silent = append(silent, name)
		} else if failure != nil {
			err = fmt.Errorf("connect to %s: %w", name, failure)
		}
		return failure == nil
	}
	if s.socket != "" && accepts(s.socket, syscall.AF_UNIX, &syscall.SockaddrUnix{Name: s.socket}) ||
		s.port != 0 && accepts("127.0.0.1:"+strconv.Itoa(s.port), syscall.AF_INET, &syscall.SockaddrInet4{Port: s.port, Addr: [4]byte{127, 0, 0, 1}}) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	return "nothing listens on " + strings.Join(silent, " or "), nil
}

// connect opens a connection and closes it. Package net would start the
// runtime's poller for that.
func connect(family int, address syscall.Sockaddr, deadline time.Time) error {
	for {
		// A timeout of zero would mean none.
		err := connectWithin(family, address, max(time.Until(deadline), time.Millisecond))
		switch {
		case errors.Is(err, syscall.EAGAIN), errors.Is(err, syscall.EINPROGRESS):
			return os.ErrDeadlineExceeded
		case !errors.Is(err, syscall.EINTR):
			return err
		}
	}
}

func connectWithin(family int, address syscall.Sockaddr, limit time.Duration) error {
	fd, err := syscall.Socket(family, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = syscall.Close(fd) }()
	timeout := syscall.NsecToTimeval(limit.Nanoseconds())
	if err := syscall.SetsockoptTimeval(fd, syscall.SOL_SOCKET, syscall.SO_SNDTIMEO, &timeout); err != nil {
		return err
	}
	if err := syscall.Connect(fd, address); err != nil {
		return err
	}
	// With no listener, TCP connects a socket to itself if it draws that very port.
	own, err := syscall.Getsockname(fd)
	if from, ok := own.(*syscall.SockaddrInet4); ok && from.Port == address.(*syscall.SockaddrInet4).Port {
		return syscall.ECONNREFUSED
	}
	return err
}
