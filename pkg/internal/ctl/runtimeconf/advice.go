package runtimeconf

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Advice is a list of steps for an operator, to be taken in order.
type Advice []string

func (a Advice) String() string { return "- " + strings.Join(a, "\n- ") }

func step(text, format string, args ...any) string {
	return fmt.Sprintf(format, args...) + ":\n  " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n  ")
}

func write(path, text string) string { return step(text, "Write %s", path) }

func set(path, table, keys string) string {
	return step(table+"\n"+keys, "In %s, set this, adding the table only if it is not there", path)
}

// Restart is the step that makes the runtime take up its files.
func (r Runtime) Restart() string {
	switch r.Name {
	case CRIO:
		return "Run: systemctl restart crio"
	case CRIDockerd:
		return "Run: systemctl daemon-reload && systemctl restart cri-docker"
	}
	return "Run: " + cmp.Or(r.distro.restart, "systemctl restart containerd")
}

// Point tells the operator how to make the runtime load the first conf in dir.
func (r Runtime) Point(dir string) Advice { return r.point(dir, true) }

// PointBack is Point for leaving, so it adds no file of Backstop's.
func (r Runtime) PointBack(dir string) Advice { return r.point(dir, false) }

func (r Runtime) point(dir string, mayAddFile bool) (advice Advice) {
	if r.root.Same(r.Next.ConfDir, dir) && (r.Next.DefaultNetwork == "" || !mayAddFile) {
		return Advice{r.Restart()}
	}
	for _, flag := range r.overrides {
		advice = append(advice, fmt.Sprintf("Take %s, or its variable, out of CRI-O's unit: it outranks the files.", flag))
	}
	switch path, text := r.dropIn(dir); {
	case path != "" && mayAddFile:
		return append(advice, write(path, text), r.Restart())
	case r.Name == CRIO:
		return append(advice, set(cmp.Or(r.setBy, r.Config, crioConfig), crioTable, crioKeys(dir)), r.Restart())
	case r.Name == CRIDockerd:
		return Advice{step("--cni-conf-dir="+dir, "In %s, end the last ExecStart with", cmp.Or(r.setBy, dockerUnit)), r.Restart()}
	}
	return r.SetContainerd("conf_dir", dir)
}

func crioKeys(dir string) string {
	// Another file may name the provider's network. Naming Backstop's instead
	// would stop every pod between an uninstall and the next restart.
	return fmt.Sprintf("network_dir = %q\ncni_default_network = \"\"", dir)
}

// SetContainerd tells the operator how to give one of containerd's CNI keys a value that lasts.
func (r Runtime) SetContainerd(key, value string) Advice {
	table, keys := cmp.Or(r.table, sectionOf(r.configVersion)), fmt.Sprintf("%s = %q", key, value)
	file := cmp.Or(r.setBy, r.Config)
	switch d := r.distro; {
	case file == r.Config && d.templates != nil:
		return append(r.setInTemplate(table, keys), r.Restart())
	case r.dropIns != "" && d.dropIns != "" && r.setBy == "":
		return Advice{write(r.dropInPath("backstop.toml"), r.containerdDropIn(keys)), r.Restart()}
	case file == "":
		return Advice{write(containerdConfig, r.containerdDropIn(keys)), r.Restart()}
	case strings.HasPrefix(file, filepath.Dir(vendorConfig)+"/"):
		return Advice{
			fmt.Sprintf("Copy %s to %s.", file, containerdConfig), set(containerdConfig, table, keys),
			write("/etc/systemd/system/containerd.service.d/90-config.conf",
				"[Service]\nExecStart=\nExecStart=/usr/bin/containerd --config "+containerdConfig),
			"Run: systemctl daemon-reload && systemctl restart containerd",
		}
	case d.owner != "":
		return Advice{set(file, table, keys), r.Restart(), "To make it last, put the same key in " + d.owner + "."}
	}
	return Advice{set(file, table, keys), r.Restart()}
}

// setInTemplate knows that a template replaces the whole generated file, and
// that a table which comes twice keeps containerd from starting.
func (r Runtime) setInTemplate(table, keys string) Advice {
	d := r.distro
	if r.configVersion < 3 {
		d.templates = d.templates[len(d.templates)-1:]
	}
	existing := firstExisting(r.root, d.templates...)
	path := cmp.Or(existing, d.templates[0])
	text, _ := safefile.Read(r.root.Path(path)) // An absent one is empty.
	switch hasTable := strings.Contains(string(text), ".cni]"); {
	case hasTable || d.base == "" || existing != "" && r.table == "":
		return Advice{set(path, table, keys)}
	case r.table == "" && r.Config != "":
		return Advice{write(path, d.base+"\n"+table+"\n"+keys)}
	}
	advice := Advice{fmt.Sprintf("Copy %s to %s.", d.config, path), set(path, table, keys)}
	if r.Config == "" {
		advice = slices.Insert(advice, 0, "Start "+d.name+" once, so that it writes "+d.config+".")
	}
	return advice
}

// DropIn returns a file that makes the runtime load the first conf in dir, and
// changes nothing else. The path is empty where no such file is safe.
func (r Runtime) DropIn(dir string) (path, text string) {
	if r.overrides != nil {
		return "", ""
	}
	return r.dropIn(dir)
}

func (r Runtime) dropIn(dir string) (path, text string) {
	switch {
	case r.dropIns == "":
		return "", ""
	case r.Name == CRIO:
		return r.dropInPath("90-backstop.conf"), crioTable + "\n" + crioKeys(dir) + "\n"
	}
	return r.dropInPath("backstop.toml"), r.containerdDropIn(fmt.Sprintf("conf_dir = %q", dir))
}

func (r Runtime) containerdDropIn(keys string) string {
	version := cmp.Or(r.configVersion, 2) // containerd rejects a newer one than its main file's.
	return fmt.Sprintf("version = %d\n%s\n%s\n", version, sectionOf(version), keys)
}

// dropInPath names a drop-in that sorts after the one that has the last word now.
func (r Runtime) dropInPath(name string) string {
	path := filepath.Join(filepath.Dir(r.dropIns), name)
	switch {
	case filepath.Dir(r.setBy) != filepath.Dir(path) || r.setBy == r.Config && r.Name != CRIO || r.setBy <= path:
		return path
	case slices.Contains(r.OwnDropIns(), r.setBy):
		return r.setBy
	}
	return strings.TrimSuffix(r.setBy, filepath.Ext(r.setBy)) + "_backstop" + filepath.Ext(name)
}

// OwnDropIns lists the drop-ins that bear Backstop's name, and hold nothing but
// the private layout's setting: written by install, or copied from conf/.
func (r Runtime) OwnDropIns() []string {
	if r.dropIns == "" {
		return nil
	}
	return slices.DeleteFunc(r.root.Glob(r.dropIns), func(path string) bool {
		data, err := safefile.Read(r.root.Path(path))
		if err != nil || !strings.Contains(filepath.Base(path), "backstop") {
			return true
		}
		return slices.ContainsFunc(strings.Split(string(data), "\n"), func(line string) bool {
			key, _, _ := strings.Cut(line, "=")
			key = strings.TrimSpace(key)
			return key != "" && key[0] != '#' && key[0] != '[' && !slices.Contains([]string{"version", "conf_dir", "network_dir", "cni_default_network"}, key)
		})
	})
}
