// Backstopctl installs Backstop on a node, shows what it is doing, and finds
// out why a node's pod network is broken.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
)

const (
	exitProblem = 1
	exitUsage   = 2
)

// errReported ends a command with exitProblem after its output has said why.
var errReported = errors.New("problem already reported")

// usageError is a mistake in the command line that only a command's own code can see.
type usageError struct{ error }

func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// Only the first signal is a request. A second one ends the process.
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	rejectUnknownWords(root)
	// Cobra's errors have no type. Whatever it reports before this hook is about usage.
	parsed := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		parsed = err == nil
		if !watchesContext(cmd) {
			signal.Reset(os.Interrupt, syscall.SIGTERM)
		}
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReported):
		return exitProblem
	}
	fmt.Fprintln(stderr, "error:", plainLines(err.Error()))
	if !parsed || errors.As(err, new(usageError)) {
		fmt.Fprintf(stderr, "See '%s --help'.\n", cmd.CommandPath())
		return exitUsage
	}
	return exitProblem
}

// watchesContext reports whether cmd winds down by itself at a signal. The
// others are safe to kill at any point, and may block.
func watchesContext(cmd *cobra.Command) bool {
	return slices.Contains([]string{"agent", "handover", "on-host", "doctor", "log"}, cmd.Name())
}
