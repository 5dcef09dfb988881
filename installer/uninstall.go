package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/cni-backstop/backstop/pkg/install"
)

func newUninstallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Take Backstop out of the runtime's path",
		Long: `Uninstall removes Backstop's conf, and leaves the provider's pods deletable
without it. It refuses while pods are on the bridge, debts remain, or pods
could not be deleted because their provider is gone.

The plugin and its state stay while a pod or another conf needs them, and a
private folder until the runtime restarts: a note then says when to run it again.
The loopback plugin always stays.`,
		Example: "  backstopctl uninstall --dry-run\n  backstopctl uninstall",
		Args:    cobra.NoArgs,
	}
	var opts install.UninstallOptions
	hints := addLocationFlags(cmd)
	addRootFlag(cmd, hints)
	cmd.Flags().BoolVar(&opts.Force, "force", false, "remove the conf although pods or debts still need Backstop")
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "show what would change, and change nothing")
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		layout, err := install.Locate(*hints)
		if err != nil {
			return err
		}
		result, err := install.Uninstall(layout, opts)
		if err != nil {
			return err
		}
		return output.print(cmd, result, func(w io.Writer) { printResult(w, result, opts.DryRun) })
	}
	return cmd
}
