package runtimeconf

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

const (
	dockerSocket = "/var/run/cri-dockerd.sock"
	dockerUnit   = "cri-docker.service"
)

var unitDirs = []string{"/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"}

// readDocker reads cri-dockerd's command line from its unit: it has no other file.
func readDocker(r *Runtime, q Query) error {
	// Not by its socket, where a connection would make systemd start it.
	r.daemon = processNamed(q.Root, CRIDockerd)
	var units, dropIns []string
	for _, dir := range unitDirs {
		units = append(units, filepath.Join(dir, dockerUnit))
		dropIns = append(dropIns, q.Root.Glob(filepath.Join(dir, dockerUnit+".d", "*.conf"))...)
	}
	slices.SortStableFunc(dropIns, func(a, b string) int { return cmp.Compare(filepath.Base(a), filepath.Base(b)) })
	dropIns = slices.CompactFunc(dropIns, func(a, b string) bool { return filepath.Base(a) == filepath.Base(b) })

	var next process
	for _, path := range append([]string{firstExisting(q.Root, append([]string{q.Config}, units...)...)}, dropIns...) {
		data, _ := safefile.Read(q.Root.Path(path)) // A masked unit is a link to a device.
		for line := range strings.Lines(strings.ReplaceAll(string(data), "\\\n", " ")) {
			if command, ok := strings.CutPrefix(strings.TrimSpace(line), "ExecStart="); ok && command != "" {
				r.Config, r.setBy, next.args = path, path, strings.Fields(strings.NewReplacer(`"`, "", "'", "").Replace(command))
			}
		}
	}
	if next.args == nil || strings.Contains(strings.Join(next.args, " "), "$") && r.daemon.runs {
		next = r.daemon // The unit does not tell.
	}
	r.Settings = dockerSettings(next)
	if r.daemon.runs {
		next = r.daemon
	}
	cache, _ := next.path("", "cni-cache-dir")
	r.CacheDir = filepath.Join(cmp.Or(cache, "/var/lib/cni/cache"), "results")
	r.Socket = dockerSocket
	for _, endpoint := range next.flag("", "container-runtime-endpoint") {
		if path, ok := strings.CutPrefix(endpoint, "unix://"); ok {
			r.Socket = path
		}
	}
	return nil
}

func askDocker(r *Runtime) (*Settings, error) {
	s := dockerSettings(r.daemon)
	return &s, nil
}

func dockerSettings(p process) Settings {
	s := Settings{ConfDir: StandardConfDir, BinDirs: []string{StandardBinDir}, MaxConfNum: 1}
	if dir, _ := p.path("", "cni-conf-dir"); dir != "" {
		s.ConfDir = filepath.Clean(dir)
	}
	for _, list := range p.flag("", "cni-bin-dir") {
		if dirs := splitCommas(list); len(dirs) > 0 {
			s.BinDirs = dirs
		}
	}
	return s
}

func splitCommas(lists ...string) []string {
	return strings.FieldsFunc(strings.Join(lists, ","), func(r rune) bool { return r == ',' })
}
