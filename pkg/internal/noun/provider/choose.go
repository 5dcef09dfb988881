package provider

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// candidate is a file that may be the provider's conf. It has a list or an error.
type candidate struct {
	path string
	data []byte
	list *conflist.List
	err  error
	// unknown says that the file could not be read, so it may hold anything.
	unknown bool
}

// firstConf chooses the provider's conf. With none it returns no path and no error.
func firstConf(c *settings.Settings, dirs []string) (string, *conflist.List, error) {
	names, err := safefile.List(c.ConfDir)
	if err != nil {
		return "", nil, fmt.Errorf("list conf files: %w", err)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == settings.FileName || !conflist.HasConfExtension(name) })
	network := c.Provider
	if slices.Contains(names, c.Provider) {
		names, network = []string{c.Provider}, ""
	}
	// What was skipped still stands for the provider if nothing better follows.
	var skipped candidate
	for _, name := range names {
		found, ok := loadCandidate(c, filepath.Join(c.ConfDir, name))
		if !ok || !found.mayDefine(network) {
			continue
		}
		maySkip := c.SkipUnusable && !found.isUsable(dirs)
		if found.unknown {
			maySkip = network != "" // Only a name can show that another file is the one.
		}
		if !maySkip {
			return found.path, found.list, found.err
		}
		if skipped.path == "" || found.unknown {
			skipped = found
		}
	}
	return skipped.path, skipped.list, skipped.err
}

// loadCandidate returns false for what is certainly no provider's conf.
func loadCandidate(c *settings.Settings, path string) (candidate, bool) {
	found := candidate{path: path}
	if found.data, found.err = safefile.Read(path); found.err != nil {
		found.unknown = !errors.Is(found.err, safefile.ErrTooLarge)
		isNoFile := safefile.IsAbsent(found.err) || errors.Is(found.err, syscall.ELOOP) || errors.Is(found.err, safefile.ErrNotRegular)
		return found, !isNoFile
	}
	found.list, found.err = conflist.ParseFile(path, found.data)
	if found.err != nil && c.SkipUnusable {
		if list := namedAfterFile(path, found.data); list != nil {
			found.list, found.err = list, nil
		}
	}
	if found.err != nil {
		return found, !isKubeconfig(found.data) && !looksLikeLoopback(found.data)
	}
	isWrapper := c.Wrapper != nil && (found.list.Name == *c.Wrapper || CallsBackstop(c, found.list))
	return found, !IsOwnConf(c, found.list) && !IsLoopbackOnly(found.list) && !isWrapper
}

// mayDefine reports whether the file may hold that network. Any file may hold "".
func (f candidate) mayDefine(network string) bool {
	switch {
	case network == "" || f.unknown:
		return true
	case f.list != nil:
		return f.list.Name == network
	}
	return bytes.Contains(f.data, conflist.Quote(network))
}

// isUsable reports whether CRI-O and cri-dockerd would load the conf, as far as
// that shows without running its plugins. They reject a byte-order mark.
func (f candidate) isUsable(dirs []string) bool {
	return f.err == nil && json.Valid(f.data) && !slices.ContainsFunc(f.list.Types(), func(name string) bool {
		_, err := FindBinary(name, dirs)
		return errors.Is(err, ErrAbsent) || errors.Is(err, ErrEmpty) || errors.Is(err, ErrNotExecutable) || errors.Is(err, ErrOtherMachine)
	})
}

// namedAfterFile reads a conf whose name is empty as CRI-O does, or returns nil.
// For a single plugin, but not for a list, an absent name is an empty one.
func namedAfterFile(path string, data []byte) *conflist.List {
	top, err := conflist.ParseObject(data)
	if name := top.Get("name"); err != nil || string(name) != `""` && (name != nil || filepath.Ext(path) == ".conflist") {
		return nil
	}
	top["name"] = conflist.Quote(filepath.Base(path))
	list, _ := conflist.ParseFile(path, top.JSON()) // The first error is the one to report.
	return list
}

// isKubeconfig recognises the credentials that providers keep beside their confs.
func isKubeconfig(data []byte) bool {
	return bytes.Contains(data, []byte("clusters")) && bytes.Contains(data, []byte("contexts")) &&
		!bytes.Contains(data, []byte("cniVersion"))
}

// looksLikeLoopback is IsLoopbackOnly for a conf that does not load, as one
// without a name or with the wrong extension.
func looksLikeLoopback(data []byte) bool {
	top, err := conflist.ParseObject(data)
	var plugins []conflist.Object
	if err != nil || top.Decode("plugins", "", &plugins) != nil {
		return false
	}
	if len(plugins) == 0 {
		plugins = append(plugins, top)
	}
	return !slices.ContainsFunc(plugins, func(p conflist.Object) bool { return string(p.Get("type")) != `"loopback"` })
}

// IsLoopbackOnly reports whether list attaches nothing but lo.
func IsLoopbackOnly(list *conflist.List) bool {
	return !slices.ContainsFunc(list.Plugins, func(p conflist.Plugin) bool { return p.Type != "loopback" })
}
