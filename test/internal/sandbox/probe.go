package sandbox

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// Patience is how long a probe that should succeed may take on a loaded machine.
const Patience = 10 * time.Second

// Listen opens a TCP port on every address of the namespace.
func (s NetNS) Listen(port int) (listener net.Listener, err error) {
	err = s.Do(func() error {
		listener, err = net.Listen("tcp", ":"+strconv.Itoa(port))
		return err
	})
	return listener, err
}

// Serve answers each connection to a TCP port with the caller's address, for
// Connect. The namespace lives on until the result is closed.
func (s NetNS) Serve(port int) (io.Closer, error) {
	listener, err := s.Listen(port)
	if err != nil {
		return nil, err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			host, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
			_, _ = io.WriteString(conn, host) // Connect reports a missing answer
			_ = conn.Close()
		}
	}()
	return listener, nil
}

// Dial opens a TCP connection from the namespace. The timeout covers its use too.
func (s NetNS) Dial(ip string, port int, timeout time.Duration) (conn net.Conn, err error) {
	err = s.Do(func() error {
		if conn, err = net.DialTimeout("tcp", net.JoinHostPort(ip, strconv.Itoa(port)), timeout); err != nil {
			return err
		}
		return conn.SetDeadline(time.Now().Add(timeout))
	})
	return conn, err
}

// Connect calls a port that Serve opened, and returns the address that the
// server saw the call come from.
func (s NetNS) Connect(ip string, port int, timeout time.Duration) (string, error) {
	conn, err := s.Dial(ip, port, timeout)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	seen, err := io.ReadAll(conn)
	return string(seen), err
}

// Ping sends ICMP echo requests until one is answered, and returns its round trip.
func (s NetNS) Ping(ip netip.Addr) (time.Duration, error) {
	network, request, reply := "ip4:1", icmp.Type(ipv4.ICMPTypeEcho), icmp.Type(ipv4.ICMPTypeEchoReply)
	if ip.Is6() {
		network, request, reply = "ip6:58", ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply
	}
	var conn *net.IPConn
	err := s.Do(func() (err error) {
		conn, err = net.DialIP(network, nil, &net.IPAddr{IP: ip.AsSlice()})
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("ping %s: %w", ip, err)
	}
	defer func() { _ = conn.Close() }()
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		start := time.Now()
		if err = echo(conn, request, reply); err == nil {
			return time.Since(start), nil
		}
	}
	return 0, fmt.Errorf("ping %s: %w", ip, err)
}

func echo(conn *net.IPConn, request, reply icmp.Type) error {
	packet, err := (&icmp.Message{Type: request, Body: &icmp.Echo{ID: 1, Seq: 1}}).Marshal(nil)
	if err != nil {
		return err
	}
	if err := conn.SetDeadline(time.Now().Add(500 * time.Millisecond)); err != nil {
		return err
	}
	if _, err := conn.Write(packet); err != nil {
		return err
	}
	for buffer := make([]byte, 1500); ; {
		size, _, err := conn.ReadFrom(buffer)
		if err != nil {
			return err
		}
		if message, err := icmp.ParseMessage(reply.Protocol(), buffer[:size]); err == nil && message.Type == reply {
			return nil
		}
	}
}
