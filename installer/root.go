package main

import (
	"github.com/spf13/cobra"

	"github.com/cni-backstop/backstop/pkg/install"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "backstopctl",
		Short: "Install Backstop, see what it is doing, and find out why a node is broken",
		Long: `Backstop is a CNI meta-plugin. It starts pods while the node's network provider
is missing, and sees to it that their teardown finishes.

Run backstopctl as root on the node. It exits with 0 when all is well, 1 for a
problem and 2 for wrong usage.`,
		Example: `  backstopctl doctor     # why is this node's pod network broken?
  backstopctl install
  backstopctl status`,
		Version:       install.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		newInstallCommand(),
		newUninstallCommand(),
		newDisableCommand(),
		newEnableCommand(),
		newStatusCommand(),
		newDebtsCommand(),
		newReconcileCommand(),
		newLogCommand(),
		newConfigCommand(),
		newDoctorCommand(),
		newAgentCommand(),
		newHandoverCommand(),
		newOnHostCommand(),
		newVersionCommand(),
		newManCommand(),
	)
	return root
}

// rejectUnknownWords makes a wrong word after "help" or "completion" a usage
// error. Left alone, cobra prints some help and exits with 0.
func rejectUnknownWords(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, words []string) error {
				_, _, err := root.Find(words)
				return err
			}
		case "completion":
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
	}
}
