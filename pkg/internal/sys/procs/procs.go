// Package procs finds processes through /proc.
package procs

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/cni-backstop/backstop/pkg/internal/sys/clock"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Group is the process group of a plugin that Backstop started.
type Group struct {
	ID int `json:"id"`
	// SID and At, taken just after the start, tell the group from a later one
	// that was given the same number.
	SID int         `json:"sid"`
	At  clock.Stamp `json:"at"`
}

// tick is the unit in which /proc gives the start of a process.
const tick = 10 * time.Millisecond

type process struct {
	pid, parent, group, sid int
	name                    string
	isZombie                bool
	started                 time.Duration
}

// End kills what is left of groups, and waits briefly for it to go.
func End(groups []Group, c clock.Clock) {
	groups = slices.DeleteFunc(slices.Clone(groups), func(g Group) bool {
		return g.ID <= 1 || g.At.Boot != c.Boot || syscall.Kill(-g.ID, 0) != nil
	})
	if len(groups) == 0 {
		return
	}
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		all, left := list(), false
		for _, g := range groups {
			if g.lives(all) {
				_ = syscall.Kill(-g.ID, syscall.SIGKILL) // The next round sees whether it worked.
				left = true
			}
		}
		if !left {
			return
		}
	}
}

func (g Group) lives(all []process) bool {
	isReused := slices.ContainsFunc(all, func(p process) bool { return p.pid == g.ID && p.started > g.At.Uptime })
	return !isReused && slices.ContainsFunc(all, func(p process) bool {
		return p.group == g.ID && p.sid == g.SID && !p.isZombie
	})
}

// Within bounds work that runs programs through a library which gives them no
// deadline: from then on, it kills whatever work starts. work stays on the
// caller's thread, and so in its namespaces.
func Within(deadline time.Time, work func() error) error {
	begun := clock.Clock{}.Now().Uptime
	done := make(chan struct{})
	defer close(done)
	go func() {
		for pause := time.Until(deadline); ; pause = 10 * time.Millisecond {
			select {
			case <-done:
				return
			case <-time.After(pause):
				killWriters(begun)
			}
		}
	}()
	err := work()
	if err != nil && time.Now().After(deadline) {
		return fmt.Errorf("timed out and was killed: %w", err)
	}
	return err
}

// killWriters kills the processes, started since begun, whose output this one
// reads. Those are what os/exec waits for, even once they have lost their parent.
// Plugins lead groups of their own, and are spared.
func killWriters(begun time.Duration) {
	pipes := map[string]bool{}
	fds, _ := safefile.List("/proc/self/fd")
	for _, fd := range fds {
		if pipe, _ := os.Readlink("/proc/self/fd/" + fd); strings.HasPrefix(pipe, "pipe:") && !slices.Contains([]string{"0", "1", "2"}, fd) {
			pipes[pipe] = true
		}
	}
	for _, p := range list() {
		if p.pid == os.Getpid() || p.group != syscall.Getpgrp() || p.started+tick < begun {
			continue
		}
		stdout, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/1", p.pid))
		stderr, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/2", p.pid))
		if pipes[stdout] || pipes[stderr] {
			_ = syscall.Kill(p.pid, syscall.SIGKILL) // It may have ended.
		}
	}
}

// Depth counts the ancestors of this process that are this same program.
func Depth() (depth int) {
	const mostAncestors = 64
	self, ok := read(os.Getpid())
	for p, n := self, 0; ok && n < mostAncestors; n++ {
		if p, ok = read(p.parent); ok && p.name == self.name {
			depth++
		}
	}
	return depth
}

// ParentName returns the name of the program that started this one, or "".
func ParentName() string {
	parent, _ := read(os.Getppid())
	return parent.name
}

func list() []process {
	names, _ := safefile.List("/proc") // Without /proc there is nothing to find.
	var all []process
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			if p, ok := read(pid); ok {
				all = append(all, p)
			}
		}
	}
	return all
}

// read parses /proc/PID/stat, in which the name may hold any character.
func read(pid int) (process, bool) {
	const startedField = 19
	data, err := safefile.Read("/proc/" + strconv.Itoa(pid) + "/stat")
	from, to := bytes.IndexByte(data, '('), bytes.LastIndexByte(data, ')')
	fields := strings.Fields(string(data[to+1:]))
	if err != nil || from < 0 || to < from || len(fields) <= startedField {
		return process{}, false
	}
	number := func(i int) int64 {
		n, _ := strconv.ParseInt(fields[i], 10, 64)
		return n
	}
	return process{
		pid: pid, name: string(data[from+1 : to]), isZombie: fields[0] == "Z",
		parent: int(number(1)), group: int(number(2)), sid: int(number(3)),
		started: time.Duration(number(startedField)) * tick,
	}, true
}
