package install

import (
	"bytes"
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

const (
	module        = "github.com/cni-backstop/backstop"
	pluginPackage = module + "/plugin"
	loopbackName  = "loopback"
)

// program is an open binary. It stays readable after its file is removed.
type program struct {
	*io.SectionReader
	file *os.File
}

func openProgram(path string) (*program, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is %w", path, safefile.ErrNotRegular)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if info, err = f.Stat(); err != nil {
		f.Close()
		return nil, err
	}
	return &program{io.NewSectionReader(f, 0, info.Size()), f}, nil
}

func (p *program) close() { p.file.Close() }

// openPlugin opens Backstop's binary, or one that embeds pkg/shim, for any architecture.
func openPlugin(path string) (*program, error) {
	p, err := openProgram(path)
	if err != nil {
		return nil, err
	}
	info, err := buildinfo.Read(p)
	if err != nil || info.Path != pluginPackage && !p.embedsShim() {
		p.close()
		return nil, fmt.Errorf("%s is not the backstop plugin or a program that embeds it, or is cut short", path)
	}
	return p, nil
}

// embedsShim looks among the function names, which even a stripped Go program has.
func (p *program) embedsShim() bool {
	f, err := elf.NewFile(p)
	if err != nil {
		return false
	}
	for _, name := range []string{".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"} {
		if section := f.Section(name); section != nil {
			names, err := section.Data()
			return err == nil && bytes.Contains(names, []byte("\x00"+module+"/pkg/shim.Run\x00"))
		}
	}
	return false
}

// isCopy reports whether path is a file that an install has made from the plugin.
// A multi-call binary counts only if it is the installed one: its owner may have
// put it there for a loopback of its own.
func isCopy(path, installed string) bool {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	p, err := openPlugin(path)
	if err != nil {
		return false
	}
	defer p.close()
	info, err := buildinfo.Read(p)
	return err == nil && info.Path == pluginPackage || hasContent(installed, p.SectionReader)
}

func (p *program) machine() elf.Machine {
	f, err := elf.NewFile(p)
	if err != nil {
		return elf.EM_NONE
	}
	return f.Machine
}

// defaultPlugin finds the plugin beside this program, or where packages put it.
func defaultPlugin() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("find the plugin: %w: name it with --plugin", err)
	}
	var tried []string
	for _, dir := range []string{".", "../libexec/backstop", "../lib/backstop"} {
		path := filepath.Join(filepath.Dir(self), dir, settings.PluginType)
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
		tried = append(tried, path)
	}
	return "", fmt.Errorf("the plugin is at none of %s: name it with --plugin", strings.Join(tried, ", "))
}
