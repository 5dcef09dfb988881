// Package clock measures time across processes without trusting the wall
// clock, which jumps on nodes that boot with no battery or network.
package clock

import (
	"bytes"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Stamp is a moment within one boot.
type Stamp struct {
	Boot   string        `json:"boot"`
	Uptime time.Duration `json:"uptime"`
}

// Clock makes stamps for the current boot.
type Clock struct {
	Boot string
}

// New reads the kernel's boot ID. Without /proc it is empty, and no reboot is noticed.
func New() Clock {
	id, _ := safefile.Read("/proc/sys/kernel/random/boot_id")
	return Clock{Boot: string(bytes.TrimSpace(id))}
}

// Now returns the current moment.
func (c Clock) Now() Stamp {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &ts) // Fails only for an unknown clock.
	return Stamp{Boot: c.Boot, Uptime: time.Duration(ts.Nano())}
}

// IsEarlier reports whether boot provably ended. An unknown ID proves nothing.
func (c Clock) IsEarlier(boot string) bool {
	return boot != c.Boot && boot != "" && c.Boot != ""
}

// Since returns the time since s. For a stamp of an earlier boot that is
// unknown, and it returns the least it can be.
func (c Clock) Since(s Stamp) time.Duration {
	if c.IsEarlier(s.Boot) {
		return c.Now().Uptime
	}
	return c.Now().Uptime - s.Uptime
}

// Reached reports whether s is no longer in the future.
func (c Clock) Reached(s Stamp) bool {
	return c.Since(s) >= 0
}

// In returns the moment d from now.
func (c Clock) In(d time.Duration) Stamp {
	s := c.Now()
	s.Uptime += d
	return s
}

// Within returns the earlier of deadline and d from now.
func Within(d time.Duration, deadline time.Time) time.Time {
	return time.Now().Add(min(d, time.Until(deadline)))
}
