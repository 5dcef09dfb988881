// Package loopback stands in for the reference loopback plugin, which
// containerd calls for every pod whatever the conf says.
package loopback

import (
	"errors"
	"fmt"
	"net"

	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/vishvananda/netlink"

	"github.com/cni-backstop/backstop/pkg/internal/cni/cnierr"
	"github.com/cni-backstop/backstop/pkg/internal/sys/podns"
)

// Name is the file name under which the plugin acts as this one.
const Name = "loopback"

// Add brings up lo in the namespace at path.
func Add(path string) (*current.Result, error) {
	result := &current.Result{CNIVersion: current.ImplementedSpecVersion}
	return result, withLoopback(path, func(lo netlink.Link) error {
		if err := netlink.LinkSetUp(lo); err != nil {
			return fmt.Errorf("bring lo up: %w", err)
		}
		addrs, err := netlink.AddrList(lo, netlink.FAMILY_ALL)
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return fmt.Errorf("list the addresses of lo: %w", err)
		}
		result.Interfaces = []*current.Interface{{Name: "lo", Mac: "00:00:00:00:00:00", Sandbox: path}}
		for _, addr := range addrs {
			result.IPs = append(result.IPs, &current.IPConfig{Interface: current.Int(0), Address: *addr.IPNet})
		}
		return nil
	})
}

// Check fails unless lo is up.
func Check(path string) error {
	return withLoopback(path, func(lo netlink.Link) error {
		if lo.Attrs().Flags&net.FlagUp == 0 {
			return errors.New("lo is down")
		}
		return nil
	})
}

func withLoopback(path string, use func(lo netlink.Link) error) error {
	err := podns.Do(path, func() error {
		lo, err := netlink.LinkByName("lo")
		if err != nil {
			return fmt.Errorf("find lo: %w", err)
		}
		return use(lo)
	})
	if errors.Is(err, podns.ErrGone) || errors.Is(err, podns.ErrOwn) {
		return cnierr.New(cnierr.Namespace, "CNI_NETNS is unusable: %w", err)
	}
	return err
}
