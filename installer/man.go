package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/cni-backstop/backstop/pkg/install"
)

func newManCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "man DIR",
		Short:   "Write the man pages, dated by SOURCE_DATE_EPOCH",
		Example: "  backstopctl man dist/man8",
		Hidden:  true,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := os.MkdirAll(args[0], 0o755); err != nil {
				return err
			}
			prepareForMan(cmd.Root())
			header := &doc.GenManHeader{Section: "8", Source: "Backstop " + install.Version(), Manual: "Backstop"}
			return doc.GenManTree(cmd.Root(), header, args[0])
		},
	}
}

// prepareForMan escapes the help texts, which the generator reads as Markdown.
func prepareForMan(cmd *cobra.Command) {
	cmd.DisableAutoGenTag = true
	cmd.Long = strings.NewReplacer("*", `\*`, "_", `\_`, "<", `\<`).Replace(cmd.Long)
	for _, sub := range cmd.Commands() {
		prepareForMan(sub)
	}
}
