package provider

import (
	"bytes"
	"path/filepath"
	"slices"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

func firstConf(c *settings.Settings) (string, *conflist.List, error) {
	paths, err := conflist.Files(c.ConfDir)
	if err != nil {
		return "", nil, err
	}
	isNamedFile := func(path string) bool { return filepath.Base(path) == c.Provider }
	byFile := slices.ContainsFunc(paths, isNamedFile)
	for _, path := range paths {
		if byFile && !isNamedFile(path) {
			continue
		}
		name := c.Provider
		if byFile {
			name = ""
		}
		if list, err := loadCandidate(c, path, name); list != nil || err != nil {
			return path, list, err
		}
	}
	return "", nil, nil
}

// loadCandidate returns neither a list nor an error for a file to pass over.
// If network is set, every other network is passed over.
func loadCandidate(c *settings.Settings, path, network string) (*conflist.List, error) {
	if filepath.Base(path) == settings.FileName {
		return nil, nil
	}
	data, err := safefile.Read(path)
	if safefile.IsAbsent(err) {
		return nil, nil
	}
	var list *conflist.List
	if err == nil {
		list, err = conflist.ParseFile(path, data)
	}
	if err != nil {
		if isKubeconfig(data) || network != "" && !bytes.Contains(data, conflist.Quote(network)) {
			return nil, nil
		}
		return nil, err
	}
	if IsOwnConf(c, list) || IsLoopbackOnly(list) || network != "" && list.Name != network {
		return nil, nil
	}
	return list, nil
}

// isKubeconfig recognises the credentials that providers keep beside their confs.
func isKubeconfig(data []byte) bool {
	return bytes.Contains(data, []byte("clusters")) && bytes.Contains(data, []byte("contexts")) &&
		!bytes.Contains(data, []byte("cniVersion"))
}

// IsLoopbackOnly reports whether list attaches nothing but lo.
func IsLoopbackOnly(list *conflist.List) bool {
	return !slices.ContainsFunc(list.Plugins, func(p conflist.Plugin) bool { return p.Type != "loopback" })
}
