package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/cni-backstop/backstop/pkg/install"
)

func newDisableCommand() *cobra.Command {
	return switchCommand(install.Disable, &cobra.Command{
		Use:   "disable",
		Short: "Take Backstop out of the path at once, and keep its settings",
		Long: `Disable sets Backstop's conf aside, so that the runtime calls the provider itself.
It needs no restart, does not wait for pods or debts, and leaves live pods
deletable. Install upgrades a disabled node, and leaves it disabled.`,
		Example: "  backstopctl disable\n  backstopctl enable",
	})
}

func newEnableCommand() *cobra.Command {
	return switchCommand(install.Enable, &cobra.Command{
		Use:   "enable",
		Short: "Put a disabled Backstop back in the path",
		Long: `Enable puts Backstop's conf back, and protects the pods that started meanwhile.
Like install, it undoes that if the runtime does not load it or is less ready.`,
		Example: "  backstopctl enable",
	})
}

func switchCommand(do func(*install.Layout, install.SwitchOptions) (*install.Result, error), cmd *cobra.Command) *cobra.Command {
	var opts install.SwitchOptions
	cmd.Args = cobra.NoArgs
	hints := addLocationFlags(cmd)
	addRootFlag(cmd, hints)
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "show what would change, and change nothing")
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		layout, err := install.Locate(*hints)
		if err != nil {
			return err
		}
		result, err := do(layout, opts)
		if err != nil {
			return err
		}
		return output.print(cmd, result, func(w io.Writer) { printResult(w, result, opts.DryRun) })
	}
	return cmd
}
