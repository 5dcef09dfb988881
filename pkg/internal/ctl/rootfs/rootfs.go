// Package rootfs maps a node's paths into a folder that holds its files, such
// as an image being built.
package rootfs

import (
	"os"
	"path/filepath"
	"strings"
)

// maxLinks is the kernel's own limit on links in one path.
const maxLinks = 40

// Root is the folder that stands for the node's "/". Empty means this machine.
type Root string

// Path returns where the node's path lies on this machine. It follows links as
// the node would, so that an absolute link in an image never leads to the
// builder's own files.
func (r Root) Path(nodePath string) string {
	if r == "" {
		return nodePath
	}
	resolved, rest := "/", strings.Split(nodePath, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(resolved, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(filepath.Join(string(r), next))
		if err != nil {
			resolved = next
			continue
		}
		if links++; links > maxLinks {
			// No file can lie below this name, so every use of the path fails.
			return filepath.Join(os.DevNull, "too many links in", nodePath)
		}
		if filepath.IsAbs(target) {
			resolved = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return filepath.Join(string(r), resolved)
}

// Exists reports whether the node has anything at the path.
func (r Root) Exists(nodePath string) bool {
	_, err := os.Stat(r.Path(nodePath))
	return err == nil
}

// Same reports whether two of the node's paths name one file or folder.
func (r Root) Same(a, b string) bool {
	if filepath.Clean(a) == filepath.Clean(b) {
		return true
	}
	infoA, errA := os.Stat(r.Path(a))
	infoB, errB := os.Stat(r.Path(b))
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// Glob returns the node's paths that match a pattern in its last element, sorted.
func (r Root) Glob(pattern string) []string {
	dir, base := filepath.Split(pattern)
	entries, _ := os.ReadDir(r.Path(dir))
	var matches []string
	for _, entry := range entries {
		if ok, _ := filepath.Match(base, entry.Name()); ok && !entry.IsDir() {
			matches = append(matches, filepath.Join(dir, entry.Name()))
		}
	}
	return matches
}
