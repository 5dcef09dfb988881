package provider

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
)

func TestWhichConfIsChosen(t *testing.T) {
	const (
		good       = `{"name": "good", "plugins": [{"type": "here"}]}`
		stale      = `{"name": "stale", "plugins": [{"type": "gone"}]}`
		unreadable = "-> /proc/self/mem" // A regular file whose first read fails, even for root.
	)
	type files = map[string]string
	unstatable := "-> " + strings.Repeat("x", 300)
	for name, test := range map[string]struct {
		files    files
		provider string
		skip     bool
		want     string
		broken   bool
	}{
		"the first, even if broken":  {files: files{"1.conf": good, "2.conflist": good}, want: "1.conf", broken: true},
		"the first, even if stale":   {files: files{"1.conflist": stale, "2.conflist": good}, want: "1.conflist"},
		"nameless loopback":          {files: files{"1.conf": `{"type": "loopback"}`}},
		"loopback list saved wrong":  {files: files{"1.conf": `{"plugins": [{"type": "loopback"}]}`, "2.conflist": good}, want: "2.conflist"},
		"skip the broken":            {skip: true, files: files{"1.conf": good, "2.conflist": good}, want: "2.conflist"},
		"skip the stale":             {skip: true, files: files{"1.conflist": stale, "2.conflist": good}, want: "2.conflist"},
		"skip a byte-order mark":     {skip: true, files: files{"1.conflist": "\ufeff" + good, "2.conflist": good}, want: "2.conflist"},
		"skip to nothing":            {skip: true, files: files{"1.conflist": stale, "2.conf": good}, want: "1.conflist"},
		"a nameless plugin":          {skip: true, files: files{"1.conf": `{"type": "here"}`, "2.conflist": good}, want: "1.conf"},
		"a nameless list":            {skip: true, files: files{"1.conflist": `{"plugins": [{"type": "here"}]}`, "2.conflist": good}, want: "2.conflist"},
		"cannot be stat'ed":          {files: files{"1.conf": unstatable}, want: "1.conf", broken: true},
		"unreadable is not skipped":  {skip: true, files: files{"1.conf": unreadable, "2.conflist": good}, want: "1.conf", broken: true},
		"unreadable may be the name": {provider: "other", files: files{"1.conflist": good, "2.conf": unreadable}, want: "2.conf", broken: true},
		"the name is elsewhere":      {provider: "good", files: files{"1.conf": unreadable, "2.conflist": good}, want: "2.conflist"},
	} {
		t.Run(name, func(t *testing.T) {
			c, bin := settings.Default(), t.TempDir()
			c.ConfDir, c.Provider, c.SkipUnusable = t.TempDir(), test.provider, test.skip
			err := os.WriteFile(filepath.Join(bin, "here"), []byte("#!/bin/sh\n"), 0o755)
			for name, text := range test.files {
				if target, isLink := strings.CutPrefix(text, "-> "); err == nil && isLink {
					err = os.Symlink(target, filepath.Join(c.ConfDir, name))
				} else if err == nil {
					err = os.WriteFile(filepath.Join(c.ConfDir, name), []byte(text), 0o644)
				}
			}
			if err != nil {
				t.Fatal(err)
			}
			path, _, err := firstConf(c, []string{bin})
			if got := strings.TrimPrefix(path, c.ConfDir+"/"); got != test.want || test.broken != (err != nil) {
				t.Errorf("chose %q, with error %v", got, err)
			}
		})
	}
}
