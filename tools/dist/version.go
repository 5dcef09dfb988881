package main

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/Masterminds/semver/v3"
)

var (
	// What `git describe --always --dirty` prints with no tag in reach, and
	// what the Makefile puts in its place outside a repository.
	untagged = regexp.MustCompile(`^([0-9a-f]{7,40}|unknown)(-dirty)?$`)
	// What it prints some commits after a tag.
	afterTag = regexp.MustCompile(`^(.+)-([0-9]+)-(g[0-9a-f]+)(-dirty)?$`)
)

// semanticVersion turns the output of `git describe` into a version that
// Helm, dpkg, rpm and image tags all accept. A build between two tags sorts
// between them.
func semanticVersion(described string) (string, error) {
	if m := untagged.FindStringSubmatch(described); m != nil {
		return "0.0.0-dev.g" + m[1] + strings.Replace(m[2], "-", ".", 1), nil
	}
	m := afterTag.FindStringSubmatch(described)
	if m == nil {
		tag, err := parseTag(described)
		if err != nil {
			return "", err
		}
		return tag.String(), nil
	}
	tag, err := parseTag(m[1])
	if err != nil {
		return "", err
	}
	suffix := "dev." + m[2] + "." + m[3] + strings.Replace(m[4], "-", ".", 1)
	if tag.Prerelease() != "" {
		return tag.String() + "." + suffix, nil
	}
	return tag.IncPatch().String() + "-" + suffix, nil
}

func parseTag(tag string) (*semver.Version, error) {
	version, err := semver.StrictNewVersion(strings.TrimPrefix(tag, "v"))
	if err != nil {
		return nil, fmt.Errorf("version %q is not like v1.2.3 or v1.2.3-rc.1; set VERSION: %w", tag, err)
	}
	if version.Metadata() != "" {
		return nil, fmt.Errorf("version %q has a +, which an image tag cannot hold; set VERSION", tag)
	}
	return version, nil
}
