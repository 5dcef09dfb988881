package runtimeconf

import (
	"errors"
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/rootfs"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

func readTOML(root rootfs.Root, path string, into any) error {
	data, err := safefile.Read(root.Path(path))
	if err != nil {
		return fmt.Errorf("read the runtime's configuration: %w", err)
	}
	return decodeTOML(path, data, into)
}

// decodeTOML reads twice, to tell bad syntax from a value of the wrong type.
// The library words the second in Go's types, which mean nothing to an operator.
func decodeTOML(name string, data []byte, into any) error {
	data = safefile.TrimBOM(data)
	if err := toml.Unmarshal(data, new(any)); err != nil {
		place, _ := locate(name, data, err)
		return fmt.Errorf("%s: %s", place, strings.TrimPrefix(err.Error(), "toml: "))
	}
	if err := toml.Unmarshal(data, into); err != nil {
		place, key := locate(name, data, err)
		return fmt.Errorf("%s: %s has the wrong type%s", place, key, wanted(err))
	}
	return nil
}

func locate(name string, data []byte, err error) (place, key string) {
	decodeErr, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return name, "a key"
	}
	line, column := decodeErr.Position()
	lines := strings.Split(string(data), "\n")
	for _, text := range lines[:min(line, len(lines))] {
		if before, _, isKey := strings.Cut(text, "="); isKey || strings.HasPrefix(strings.TrimSpace(text), "[") {
			key = strings.TrimSpace(before)
		}
	}
	return fmt.Sprintf("%s:%d:%d", name, line, column), fmt.Sprintf("%.80s", key)
}

func wanted(err error) string {
	for _, t := range [][2]string{{"[]string", "a list of strings"}, {"string", "a string"}, {"int", "a whole number"}, {"bool", "true or false"}} {
		if strings.HasSuffix(strings.ReplaceAll(err.Error(), "*", ""), " "+t[0]) {
			return ": give " + t[1]
		}
	}
	return ""
}
