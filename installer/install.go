package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/cni-backstop/backstop/pkg/install"
)

func newInstallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Install or upgrade Backstop on this node, or in a node image",
		Long: `Install puts the plugin in the runtime's plugin folder, proves that it runs, and
then writes 00-backstop.conflist. Where there is no loopback plugin it adds one.
The folders come from containerd's or CRI-O's own configuration.

It is safe under running pods, and a second run changes nothing. Settings that
no flag names are kept. An empty value, as in --fallback-pods=, resets one.`,
		Example: `  backstopctl install
  backstopctl install --fallback-when never --dry-run

  # The private layout, for CRI-O, Multus, Cilium and service meshes
  backstopctl install --runtime-conf-dir /etc/cni/backstop.d

  # Into the tree that minikube copies to its node
  backstopctl install --distro minikube --root ~/.minikube/files --with-agent`,
		Args: cobra.NoArgs,
	}
	var opts install.Options
	flags := cmd.Flags()
	flags.SortFlags = false
	hints := addLocationFlags(cmd)
	addRootFlag(cmd, hints)
	addDirFlag(cmd, &opts.NodeConfDir, "node-conf-dir", "the providers' folder as the runtime sees it, if not at --conf-dir")
	flags.Var(pathFlag{&opts.Plugin, "FILE"}, "plugin", "the binary to install (default: backstop, beside backstopctl)")
	flags.BoolVar(&opts.BinariesOnly, "binaries-only", false, "write no conf")
	flags.BoolVar(&opts.Upgrade, "upgrade", false, "only replace the binaries, and only if Backstop is installed")
	flags.BoolVar(&opts.WithAgent, "with-agent", false, "also install backstopctl and the agent's systemd unit")
	flags.BoolVar(&opts.DryRun, "dry-run", false, "show what would change, and change nothing")
	settings := addSettingFlags(cmd)
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if opts.Settings = settings(); len(opts.Settings) > 0 && (opts.BinariesOnly || opts.Upgrade) {
			return usagef("--binaries-only and --upgrade write no conf, so they cannot set %s", opts.Settings[0].Key)
		}
		layout, err := install.Locate(*hints)
		if err != nil {
			return err
		}
		result, err := install.Install(layout, opts)
		if err != nil {
			return err
		}
		return output.print(cmd, result, func(w io.Writer) { printResult(w, result, opts.DryRun) })
	}
	return cmd
}

func addRootFlag(cmd *cobra.Command, hints *install.Hints) {
	addDirFlag(cmd, &hints.Root, "root", "work offline on the node image in this folder; other paths are the node's")
}

func printResult(w io.Writer, result *install.Result, dryRun bool) {
	for _, change := range result.Changes {
		verb := string(change.Action) + "d"
		if dryRun {
			verb = "would " + string(change.Action)
		}
		fmt.Fprintln(w, verb, plain(change.Path))
	}
	if len(result.Changes) == 0 {
		fmt.Fprintln(w, "Nothing to change.")
	}
	for _, note := range result.Notes {
		fmt.Fprintln(w, yellow.paint(w, "note:"), plainLines(note))
	}
}
