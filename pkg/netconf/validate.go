package netconf

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Summary describes a valid conf.
type Summary struct {
	Network    string   `json:"network"`
	CNIVersion string   `json:"cniVersion"`
	Plugins    []string `json:"plugins"`
	// Warnings name what is valid, but probably not what was meant.
	Warnings []string `json:"warnings"`
}

// Validate checks Backstop's conf or a provider's. A containerd conf_template
// is checked as rendered for a sample pod CIDR. The file's name goes into
// messages, and its extension, if a runtime would go by it, must fit the content.
func Validate(file string, data []byte) (*Summary, error) {
	rendered, _, err := render(file, data)
	if err != nil {
		return nil, err
	}
	list, err := parse(file, rendered)
	if err != nil {
		return nil, err
	}
	if err := checkTypes(list); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	s := &Summary{Network: list.Name, CNIVersion: cmp.Or(list.Version, "0.1.0"), Plugins: list.Types(), Warnings: []string{}}
	if len(safefile.TrimBOM(data)) < len(data) {
		s.warn("it starts with a byte-order mark: Backstop reads it, but a runtime that loads the file itself does not")
	}
	if word := list.Placeholder(); word != "" {
		line := 1 + bytes.Count(rendered[:max(0, bytes.Index(rendered, []byte(word)))], []byte("\n"))
		s.warn("line %d: %s looks like a placeholder that was never filled in", line, word)
	}
	if !slices.Contains(s.Plugins, settings.PluginType) {
		return s, nil
	}
	if err := s.checkBackstop(list, rendered); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return s, nil
}

// checkTypes finds slips in a plugin's type, which a runtime takes for a file name.
func checkTypes(list *conflist.List) error {
	for i, name := range list.Types() {
		meant := strings.TrimSpace(name)
		if strings.EqualFold(meant, settings.PluginType) {
			meant = settings.PluginType
		}
		if name != meant {
			return fmt.Errorf(`plugin %d has "type": %.64q: did you mean %.64q?`, i+1, name, meant)
		}
	}
	return nil
}

func (s *Summary) warn(format string, args ...any) {
	s.Warnings = append(s.Warnings, fmt.Sprintf(format, args...))
}

func (s *Summary) checkBackstop(list *conflist.List, data []byte) error {
	c, err := settings.FromList(list)
	if err != nil {
		return err
	}
	if err := checkReserved(c); err != nil {
		return err
	}
	if c.Delegate != nil && provider.CallsBackstop(c, c.Delegate) {
		return provider.LoopError(`"delegate"`)
	}
	for _, name := range s.Plugins {
		if name != settings.PluginType {
			s.warn("the runtime calls %q itself, outside Backstop: if that binary goes, pods cannot be deleted", name)
		}
	}
	if string(parseObject(safefile.TrimBOM(data)).get("cniVersion")) == `"1.1.0"` {
		s.warn(`"cniVersion": "1.1.0" breaks containerd 1.6 and 1.7: write "0.3.1", and list 1.1.0 in "cniVersions"`)
	}
	return checkMisplaced(data)
}

func parse(file string, data []byte) (*conflist.List, error) {
	if conflist.HasConfExtension(file) {
		return conflist.ParseFile(file, data)
	}
	list, err := conflist.Parse(data, conflist.Defaults{})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return list, nil
}
