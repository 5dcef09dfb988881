package install

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cni-backstop/backstop/conf/systemd"
)

const (
	ctlName   = "backstopctl"
	ctlPath   = "/usr/bin/" + ctlName
	unitPath  = "/etc/systemd/system/backstop-agent.service"
	wantsPath = "/etc/systemd/system/kubelet.service.d/20-backstop.conf"

	// A drop-in, not the usual link in a .wants folder: minikube copies only
	// plain files, and does so after the machine has booted.
	wantsText = "[Unit]\nWants=backstop-agent.service\n"

	// With --cni=false minikube leaves its image's sample confs in force, and
	// Backstop would take one for the provider. With any other it renames them so.
	minikubeText = `
[Service]
ExecStartPre=-/usr/bin/find /etc/cni/net.d -maxdepth 1 -type f ( -name *bridge* -o -name *podman* ) ! -name *.mk_disabled -exec mv {} {}.mk_disabled \;
`
)

// openCtl finds a backstopctl for the plugin's machine: beside it, or this program.
func openCtl(pluginDir string, machine elf.Machine) (*program, error) {
	paths := []string{filepath.Join(pluginDir, ctlName)}
	if self, err := os.Executable(); err == nil && filepath.Base(self) == ctlName {
		paths = append(paths, self)
	}
	for _, path := range paths {
		ctl, err := openProgram(path)
		if err != nil {
			continue
		}
		if ctl.machine() == machine {
			return ctl, nil
		}
		ctl.close()
	}
	return nil, fmt.Errorf("the agent needs a backstopctl for the plugin's architecture in %s", pluginDir)
}

func (in *installer) planAgent(p *plan) {
	before := len(p.steps)
	p.put(ctlPath, in.ctl.SectionReader, programMode, nil)
	p.put(unitPath, text([]byte(systemd.AgentUnit)), textMode, nil)
	dropIn := wantsText
	if in.Runtime.Distro == "minikube" {
		dropIn += minikubeText
	}
	p.put(wantsPath, text([]byte(dropIn)), textMode, nil)
	if in.Root == "" && len(p.steps) > before {
		p.note("The agent starts with the kubelet. To start it now: systemctl daemon-reload && systemctl restart backstop-agent")
	}
}

// planAgentRemoval undoes planAgent. backstopctl stays: a package may own it.
func planAgentRemoval(p *plan) {
	if p.root.Exists(wantsPath) {
		p.remove(wantsPath)
		p.remove(unitPath)
		p.note("To stop the agent: systemctl stop backstop-agent && systemctl daemon-reload")
	}
}
