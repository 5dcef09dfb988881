package runtimeconf

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/pelletier/go-toml/v2"

	"github.com/cni-backstop/backstop/pkg/internal/ctl/rootfs"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

func readTOML(root rootfs.Root, path string, into any) error {
	data, err := safefile.Read(root.Path(path))
	if err != nil {
		return fmt.Errorf("read the runtime's configuration: %w", err)
	}
	err = toml.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), into)
	if decodeErr, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := decodeErr.Position()
		return fmt.Errorf("%s:%d:%d: %w", path, line, column, err)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
