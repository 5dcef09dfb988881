package main

import (
	"fmt"
	"io"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/cni-backstop/backstop/pkg/install"
)

type versionInfo struct {
	Version   string `json:"version"`
	GoVersion string `json:"goVersion"`
	Platform  string `json:"platform"`
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  backstopctl version -o json",
		Args:    cobra.NoArgs,
	}
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		v := versionInfo{install.Version(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
		return output.print(cmd, v, func(w io.Writer) {
			fmt.Fprintf(w, "backstopctl %s (%s, %s)\n", v.Version, v.GoVersion, v.Platform)
		})
	}
	return cmd
}
