package profile

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
)

// These tests look only at signs that they made: never at a row's own path or port.

func expectSign(t *testing.T, p Profile, want string) {
	t.Helper()
	if absent, err := p.Sign(); absent != want || err != nil {
		t.Errorf("Sign() = %q, %v; want %q", absent, err, want)
	}
}

func expectUnknown(t *testing.T, p Profile, want error) {
	t.Helper()
	if absent, err := p.Sign(); absent != "" || !errors.Is(err, want) {
		t.Errorf("Sign() = %q, %v; want the error %v", absent, err, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bound returns a socket that holds its address, and refuses until it listens.
func bound(t *testing.T, family int, address syscall.Sockaddr) int {
	t.Helper()
	fd, err := syscall.Socket(family, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { _ = syscall.Close(fd) })
	must(t, syscall.Bind(fd, address))
	return fd
}

func TestConfMovesTheSign(t *testing.T) {
	for plugin, want := range map[string][]sign{
		`{"type":"flannel","subnetFile":"/a/b"}`:                                          {{file: "/a/b"}},
		`{"type":"flannel","subnetFile":"a/b"}`:                                           {{file: "/a/b"}},
		`{"type":"calico","nodename_file":"/a/b","nodename_file_optional":false}`:         {{file: "/a/b"}},
		`{"type":"calico","nodename_file_optional":true}`:                                 nil,
		`{"type":"kube-ovn","server_socket":"/a/b"}`:                                      {{socket: "/a/b"}},
		`{"type":"multus-shim","daemonSocketDir":"/a/"}`:                                  {{socket: "/a/multus.sock"}},
		`{"type":"multus","readinessindicatorfile":"/a/b"}`:                               {{file: "/a/b"}},
		`{"type":"azure-vnet","cnsurl":"http://cns.invalid","ipam":{"type":"azure-cns"}}`: nil,
	} {
		if got := Of(chain(t, "n", plugin), "").signs; !slices.Equal(got, want) {
			t.Errorf("%s: got %+v, want %+v", plugin, got, want)
		}
	}
}

func TestSignInTheConf(t *testing.T) {
	const lacks = "its conf has no address range yet"
	for keys, want := range map[string]string{
		``: lacks, `,"ranges":[]`: lacks, `,"subnet":"10.1.0.0/24"`: "", `,"ranges":[[{"subnet":"10.1.0.0/24"}]]`: "",
	} {
		expectSign(t, Of(chain(t, "n", `{"type":"bridge","bridge":"kube-bridge","ipam":{"type":"host-local"`+keys+`}}`), ""), want)
	}
	expectSign(t, Of(nil, ""), "")
}

func TestSignFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "subnet.env")
	p := Of(chain(t, "n", `{"type":"flannel","subnetFile":"`+path+`"}`), "")
	expectSign(t, p, path+" is absent")
	must(t, os.Symlink(path, path))
	expectUnknown(t, p, syscall.ELOOP)
	must(t, os.Remove(path))
	write(t, path, "FLANNEL_MTU=1450\n")
	expectSign(t, p, "")
}

func TestSignSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	p := Of(chain(t, "n", `{"type":"kube-ovn","server_socket":"`+path+`"}`), "")
	expectSign(t, p, "nothing listens on "+path)
	agent, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	must(t, err)
	expectSign(t, p, "")
	agent.SetUnlinkOnClose(false)
	must(t, agent.Close())
	expectSign(t, p, "nothing listens on "+path)
}

func TestWedgedAgentIsNotAbsent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	must(t, syscall.Listen(bound(t, syscall.AF_UNIX, &syscall.SockaddrUnix{Name: path}), 0))
	p := Profile{signs: []sign{{socket: path}}}
	expectSign(t, p, "") // This fills the queue, which nobody empties.
	expectUnknown(t, p, os.ErrDeadlineExceeded)
}

func TestSocketOrPort(t *testing.T) {
	fd := bound(t, syscall.AF_INET, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})
	address, err := syscall.Getsockname(fd)
	must(t, err)
	port, path := address.(*syscall.SockaddrInet4).Port, filepath.Join(t.TempDir(), "s")
	p := Profile{signs: []sign{{socket: path, port: port}}}
	expectSign(t, p, "nothing listens on "+path+" or 127.0.0.1:"+strconv.Itoa(port))
	must(t, os.Symlink(path, path))
	expectUnknown(t, p, syscall.ELOOP)
	must(t, syscall.Listen(fd, 8))
	expectSign(t, p, "")
}

func TestMultusNeedsItsDelegatesSignToo(t *testing.T) {
	dir := t.TempDir()
	socket, file := filepath.Join(dir, "multus.sock"), filepath.Join(dir, "subnet.env")
	p := Of(chain(t, "n", `{"type":"multus-shim","daemonSocketDir":"`+dir+`","delegates":[{"type":"flannel","subnetFile":"`+file+`"}]}`), "")
	if got := p.SignPaths(); !slices.Equal(got, []string{socket, file}) {
		t.Fatalf("SignPaths() = %q", got)
	}
	must(t, os.Symlink(socket, socket))
	expectSign(t, p, file+" is absent") // One sure absence decides.
	write(t, file, "")
	expectUnknown(t, p, syscall.ELOOP)
	must(t, os.Remove(socket))
	expectSign(t, p, "nothing listens on "+socket)
	must(t, syscall.Listen(bound(t, syscall.AF_UNIX, &syscall.SockaddrUnix{Name: socket}), 8))
	expectSign(t, p, "")
}
