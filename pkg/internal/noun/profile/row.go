package profile

import (
	"cmp"
	"path/filepath"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
)

// row describes one provider.
type row struct {
	Profile

	// A plugin is this provider if it has each of these that is set.
	plugin, ipam, bridge, network string

	sign sign
	// The keys of its conf that give the sign another path, give it another
	// folder, and make it meaningless.
	pathKey, folderKey, offKey string

	// freedAfter is in an error that comes only after everything was freed.
	freedAfter string
}

func (r row) matches(network string, plugin conflist.Plugin) bool {
	return r.plugin == plugin.Type &&
		(r.network == "" || r.network == network) &&
		(r.bridge == "" || r.bridge == text(plugin.Keys, "bridge")) &&
		(r.ipam == "" || r.ipam == text(section(plugin.Keys, "ipam"), "type"))
}

// signsIn returns the row's sign as a conf with these keys has it, if at all.
func (r row) signsIn(keys conflist.Object) []sign {
	if r.offKey != "" && isSet(keys, r.offKey) {
		return nil
	}
	s := r.sign
	path := &s.file
	if s.socket != "" {
		path = &s.socket
	}
	if r.pathKey != "" {
		*path = cmp.Or(text(keys, r.pathKey), *path)
	}
	if r.folderKey != "" {
		*path = filepath.Join(cmp.Or(text(keys, r.folderKey), filepath.Dir(*path)), filepath.Base(*path))
	}
	*path = absolute(*path)
	if s.awaitsRange {
		ipam := section(keys, "ipam")
		s.awaitsRange = !isSet(ipam, "ranges") && !isSet(ipam, "subnet")
	}
	if s == (sign{}) {
		return nil
	}
	return []sign{s}
}

func isSet(keys conflist.Object, key string) bool {
	switch string(keys.Get(key)) {
	case "", "false", `""`, "[]":
		return false
	}
	return true
}

// absolute reads a path as a plugin does under a runtime, which works in "/".
func absolute(path string) string {
	if path == "" {
		return ""
	}
	return filepath.Join("/", path)
}
