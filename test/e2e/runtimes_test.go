//go:build e2e

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/lab"
	"github.com/cni-backstop/backstop/test/internal/need"
)

// Nomad and podman call DEL once and ignore its error, so without Backstop a
// missing provider shows as a leak, not as a stuck workload.

const workloadSubnet = "10.244.0.0/24"

func TestPodman(t *testing.T) {
	t.Parallel()
	need.Program(t, "podman")
	h := host{lab.Boot(t, lab.Options{Name: "podman"}), t}
	h.PodCIDR = workloadSubnet
	h.WriteFile(t, "/etc/containers/containers.conf", `
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
apparmor_profile = "unconfined"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
[network]
network_backend = "cni"
cni_plugin_dirs = ["`+lab.BinDir+`"]
`)
	h.installProvider()
	h.installBackstop()
	t.Log(h.Run(t, "podman", "--version"))
	h.Run(t, "podman", "load", "--input", lab.BusyboxArchive(t))
	h.Run(t, "podman", "run", "--detach", "--name=web", "--network=backstop", "--publish=8080:80", lab.BusyboxImage)
	h.must(contains(h.Run(t, "podman", "exec", "web", "ip", "address"), "10.244.0.2/24"))
	h.mustHoldALeaseAndAHostPort()

	h.removeProvider()
	h.Run(t, "podman", "rm", "--force", "web")
	h.awaitNoLeak()
	h.must(h.owesNothing())
}

// Nothing here may look for a cloud, Consul, Vault or an update.
const nomadConfig = `
disable_update_check = true
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
client {
  cpu_total_compute = 2000
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }
}
`

const nomadJob = `
job "web" {
  group "web" {
    network {
      mode = "cni/backstop"
      port "http" { to = 80 }
    }
    task "web" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "ip address >/run/web-address; exec sleep 86400"]
      }
    }
  }
}
`

func TestNomad(t *testing.T) {
	t.Parallel()
	const confDir = "/opt/cni/config"
	need.Program(t, toolDir()+"/nomad")
	h := host{lab.Boot(t, lab.Options{Name: "nomad", Path: []string{toolDir()}}), t}
	shipped, err := os.ReadFile(inRepository("conf/nomad/backstop.conflist"))
	h.must(err)
	h.InstallPlugins(t, inRepository("bin/backstop"))
	h.installReference(providerPlugins...)
	h.WriteFile(t, confDir+"/backstop.conflist", string(shipped))
	h.WriteFile(t, confDir+"/10-acme.conflist", conflist("acme", workloadSubnet))
	h.WriteFile(t, "/run/nomad.hcl", nomadConfig)
	h.WriteFile(t, "/run/web.hcl", nomadJob)
	h.Daemon(t, "nomad", "agent", "-dev", "-config=/run/nomad.hcl", "-data-dir=/var/lib/nomad")
	h.await("Nomad is ready", func() error {
		nodes, _ := h.Try("nomad", "node", "status")
		return contains(nodes, "ready")
	})
	t.Log(strings.SplitN(h.Run(t, "nomad", "version"), "\n", 2)[0])

	h.Run(t, "nomad", "job", "run", "-detach", "/run/web.hcl")
	h.await("the task runs on the provider", func() error {
		address, _ := os.ReadFile(h.Path("/run/web-address"))
		return contains(string(address), "10.244.0.2/24")
	})
	h.mustHoldALeaseAndAHostPort()

	h.Remove(t, append(under(lab.BinDir, providerPlugins), confDir+"/10-acme.conflist")...)
	h.Run(t, "nomad", "job", "stop", "-detach", "web")
	h.await("the allocation is complete", func() error {
		allocations, _ := h.Try("nomad", "job", "allocs", "web")
		return contains(allocations, "complete")
	})
	h.awaitNoLeak()
}

func (h host) mustHoldALeaseAndAHostPort() {
	h.t.Helper()
	h.must(contains(strings.Join(h.leftovers(), "\n"), "acme/10.244.0.2", "CNI-DN-", "veth"))
}
