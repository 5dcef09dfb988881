package conflist

import (
	"slices"
	"strings"
	"unicode"
)

// Versions lists the spec versions that Backstop speaks, oldest first.
var Versions = []string{"0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"}

// Supports reports whether Backstop speaks version. Empty means 0.1.0.
func Supports(version string) bool {
	return version == "" || slices.Contains(Versions, version)
}

// AtLeast reports whether a supported version is least or newer.
func AtLeast(version, least string) bool {
	return slices.Index(Versions, version) >= slices.Index(Versions, least)
}

// IsName reports whether s is a network name or container ID as the CNI spec
// defines them. Such a name is safe as one element of a path.
func IsName(s string) bool {
	for i, c := range []byte(s) {
		alphanumeric := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		if !alphanumeric && (i == 0 || c != '_' && c != '.' && c != '-') {
			return false
		}
	}
	return s != ""
}

// IsInterfaceName reports whether the kernel takes s as the name of a link.
func IsInterfaceName(s string) bool {
	const longest = 15
	return isPathElement(s) && len(s) <= longest &&
		!strings.ContainsFunc(s, func(r rune) bool { return r == ':' || unicode.IsSpace(r) })
}

// IsBinaryName reports whether s can only name a file directly inside a plugin folder.
func IsBinaryName(s string) bool {
	return isPathElement(s) && !strings.ContainsFunc(s, unicode.IsControl) && placeholderAt([]byte(s)) == ""
}

func isPathElement(s string) bool {
	return s != "" && s != "." && s != ".." && !strings.ContainsAny(s, "/\x00")
}
