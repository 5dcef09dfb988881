// Command demo shows Backstop's promises on a throw-away node. It plays the
// runtime through libcni, and exits with status 1 if a step does not do what it says.
package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cni-backstop/backstop/test/internal/binaries"
	"github.com/cni-backstop/backstop/test/internal/sandbox"
)

const (
	backstopConf = `{"cniVersion": "1.0.0", "name": "backstop",
		"plugins": [{"type": "backstop", "capabilities": {"portMappings": true}}]}`
	providerConf = `{"cniVersion": "1.0.0", "name": "provider", "plugins": [
		{"type": "bridge", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "10.22.0.0/24"}},
		{"type": "portmap", "capabilities": {"portMappings": true}}]}`
	providerFile = "10-provider.conflist"
)

var providerBinaries = []string{"bridge", "host-local", "portmap"}

type demo struct {
	*sandbox.Node
	backstop, provider sandbox.Network
	fresh              sandbox.Snapshot
	early, web         *sandbox.Pod
}

func main() {
	for _, build := range []func() (string, error){binaries.Backstop, binaries.Reference} {
		if _, err := build(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	n := sandbox.Enter()
	// No step needs a program of this machine, so let none find one.
	n.Must(os.Setenv("PATH", sandbox.BinDir))
	n.Outside(sandbox.IPv4)
	d := &demo{Node: n, backstop: n.Network(backstopConf), provider: n.Network(providerConf), fresh: n.Snapshot()}
	d.startWithoutProvider()
	d.startWithProvider()
	d.removeProvider()
	d.deleteWithoutBackstop()
	d.deleteWithBackstop()
	d.showNothingLeft()
}

func (d *demo) startWithoutProvider() {
	fmt.Println("1. A pod starts on a node with no provider")
	d.InstallBackstop()
	d.WriteConf("00-backstop.conflist", backstopConf)
	d.showFolders()
	d.early = d.start("early", "198.18.0.0/15", "Backstop's bridge")
}

func (d *demo) startWithProvider() {
	fmt.Println("\n2. A provider arrives, and serves the next pod")
	d.InstallReference(providerBinaries...)
	d.WriteConf(providerFile, providerConf)
	d.showFolders()
	d.web = d.start("web", "10.22.0.0/24", "the provider")
	d.stop(d.early)
}

func (d *demo) removeProvider() {
	fmt.Println("\n3. The provider is uninstalled while its pod runs")
	d.Uninstall(providerBinaries...)
	d.RemoveConf(providerFile)
	d.showFolders()
}

func (d *demo) deleteWithoutBackstop() {
	fmt.Println("\n4. Without Backstop, the pod would be stuck")
	err := d.provider.Del(d.web)
	if err == nil || !strings.Contains(err.Error(), "failed to find plugin") {
		d.Must(errors.Join(errors.New("DEL did not fail for a missing plugin"), err))
	}
	show("DEL web", strings.Replace(err.Error(), ": ", ":\n"+strings.Repeat(" ", 20), 1))
	show("on the node", tally(d.leftovers()))
}

func (d *demo) deleteWithBackstop() {
	fmt.Println("\n5. With Backstop, teardown finishes")
	d.stop(d.web)
}

func (d *demo) showNothingLeft() {
	fmt.Println("\n6. Nothing is left")
	left := d.leftovers()
	show("on the node", tally(left))
	d.Must(left.Differs(nil))
}

func (d *demo) start(name, subnet, server string) *sandbox.Pod {
	pod := d.NewPod(name)
	d.Must(d.backstop.Add(pod))
	if len(pod.IPs) != 1 || !netip.MustParsePrefix(subnet).Contains(pod.IPs[0]) {
		d.Must(fmt.Errorf("%s got %v, not one address in %s", name, pod.IPs, subnet))
	}
	show("ADD "+name, fmt.Sprintf("%s, from %s", pod.IPs[0], server))
	trip, err := sandbox.Host.Ping(pod.IPs[0])
	d.Must(err)
	show("ping "+name, fmt.Sprintf("reply in %s", trip.Round(time.Microsecond)))
	return pod
}

// stop keeps the pod's namespace, so that a link that DEL missed would show.
func (d *demo) stop(pod *sandbox.Pod) {
	d.Must(d.backstop.Del(pod))
	show("DEL "+pod.Name, "ok")
}

// leftovers passes over cni0, which the reference bridge plugin never removes.
func (d *demo) leftovers() sandbox.Snapshot {
	return d.Snapshot().Minus(d.fresh).Minus(sandbox.Snapshot{"link cni0 bridge"})
}

func (d *demo) showFolders() {
	for _, dir := range []string{sandbox.ConfDir, sandbox.BinDir} {
		paths, err := filepath.Glob(dir + "/*")
		d.Must(err)
		show(dir, strings.ReplaceAll(strings.Join(paths, " "), dir+"/", ""))
	}
}

func tally(left sandbox.Snapshot) string {
	var counts []string
	for _, kind := range []string{"link", "lease", "rule", "record", "debt", "retained"} {
		label := kind + "s"
		if kind == "retained" {
			label = kind
		}
		counts = append(counts, fmt.Sprintf("%s %d", label, len(left.Only(kind))))
	}
	return strings.Join(counts, ", ")
}

func show(label, text string) { fmt.Printf("   %-16s %s\n", label, text) }
