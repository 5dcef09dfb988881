package conflist

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Files returns the paths of the confs in dir, in the order that runtimes use.
// Folders, FIFOs, devices and dangling links are no confs. A file that cannot
// be looked at may be one.
func Files(dir string) ([]string, error) {
	return filesWhere(dir, HasConfExtension)
}

// HasConfExtension reports whether runtimes load a file of this name.
func HasConfExtension(name string) bool {
	ext := filepath.Ext(name)
	return ext == ".conflist" || ext == ".conf" || ext == ".json"
}

func filesWhere(dir string, match func(name string) bool) ([]string, error) {
	names, err := safefile.List(dir)
	if err != nil {
		return nil, fmt.Errorf("list conf files: %w", err)
	}
	var paths []string
	for _, name := range names {
		if !match(name) {
			continue
		}
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() || err != nil && !safefile.IsAbsent(err) {
			paths = append(paths, path)
		}
	}
	return paths, nil
}

// Load reads a conf file as runtimes do: a .conflist must be a list, and gains
// the plugins in the folder named after its network; any other file must be a
// single plugin. A fault in the content is an *Error.
func Load(path string) (*List, error) {
	data, err := safefile.Read(path)
	if err != nil {
		return nil, err
	}
	return ParseFile(path, data)
}

// ParseFile is Load for content that was already read.
func ParseFile(path string, data []byte) (*List, error) {
	list, err := parseFile(path, data)
	return list, inFile(path, data, err)
}

func parseFile(path string, data []byte) (*List, error) {
	top, err := ParseObject(data)
	if err != nil {
		return nil, err
	}
	isList := filepath.Ext(path) == ".conflist"
	if !isList && top.Get("type") != nil {
		delete(top, "plugins") // Runtimes read such a file as one plugin.
	}
	switch {
	case isList && top.isPlugin():
		return nil, &keyError{key: "type", cause: `a single plugin saved as .conflist: wrap it in "plugins", or rename the file to .conf`}
	case !isList && top.Get("plugins") != nil:
		return nil, &keyError{key: "plugins", cause: "a list saved as " + filepath.Ext(path) + ": rename the file to .conflist"}
	case !isList && !top.isPlugin():
		return nil, badValue(top, "type", "the file name of a plugin binary")
	}
	list, err := fromObject(top, Defaults{})
	if err == nil && isList && !list.inlineOnly {
		err = list.appendFolder(filepath.Join(filepath.Dir(path), list.Name))
	}
	if err == nil {
		err = list.checkLength()
	}
	if err != nil {
		return nil, err
	}
	return list, nil
}

func (l *List) appendFolder(dir string) error {
	paths, err := filesWhere(dir, func(name string) bool { return filepath.Ext(name) == ".conf" })
	if err != nil {
		return err
	}
	for _, path := range paths[:min(len(paths), MaxPlugins+1)] {
		data, err := safefile.Read(path)
		if err != nil {
			return err
		}
		object, err := ParseObject(data)
		if err != nil {
			return inFile(path, data, err)
		}
		plugin, err := pluginFromObject(object)
		if err != nil {
			return inFile(path, data, err)
		}
		l.Plugins = append(l.Plugins, plugin)
	}
	return nil
}

func inFile(path string, data []byte, err error) error {
	err = locate(data, err)
	var placed *Error
	if errors.As(err, &placed) && placed.File == "" {
		placed.File = path
	}
	return err
}
