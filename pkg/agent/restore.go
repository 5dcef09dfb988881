package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/cni-backstop/backstop/pkg/install"
	"github.com/cni-backstop/backstop/pkg/internal/ctl/kube"
)

// A file that vanishes more often than this is being removed on purpose.
const (
	maxRestores   = 3
	restoreWindow = time.Hour
)

// restoreBudget remembers when each path was put back.
type restoreBudget map[string][]time.Time

func (b restoreBudget) allows(now time.Time, paths []string) bool {
	return !slices.ContainsFunc(paths, func(path string) bool {
		return len(b[path]) == maxRestores && now.Sub(b[path][0]) < restoreWindow
	})
}

func (b restoreBudget) spend(now time.Time, paths []string) {
	for _, path := range paths {
		if len(b[path]) == maxRestores {
			b[path] = b[path][1:]
		}
		b[path] = append(b[path], now)
	}
}

// restorer puts back Backstop's own files, but does not fight over them.
type restorer struct {
	board   *board
	metrics *metrics
	log     *slog.Logger
	budget  restoreBudget
	// complaint is what was last reported about files that stay missing.
	complaint string
}

// restore returns the files that are still missing.
func (r *restorer) restore(keeper *install.Keeper) []string {
	missing := keeper.Missing()
	if len(missing) == 0 {
		r.complaint = ""
		return nil
	}
	names := strings.Join(missing, ", ")
	if !r.budget.allows(time.Now(), missing) {
		r.complain(fmt.Sprintf("Something keeps removing %s, so the agent has stopped putting it back. "+
			"Run `backstopctl doctor`; an installer that claims the whole folder calls for the private layout", names))
		return missing
	}
	changes, err := keeper.Restore()
	if errors.Is(err, install.ErrNotInstalled) {
		return nil
	}
	if err != nil {
		r.complain(fmt.Sprintf("Cannot put back %s: %v", names, err))
		return missing
	}
	r.budget.spend(time.Now(), missing)
	r.metrics.restores.Add(float64(len(changes)))
	r.log.Warn("restored files that had vanished", "files", names)
	r.board.announce(kube.Event{Warning: true, Reason: "FilesRestored", Message: "Put back " + names})
	return nil
}

func (r *restorer) complain(message string) {
	if message != r.complaint {
		r.complaint = message
		r.log.Error(message)
		r.board.announce(kube.Event{Warning: true, Reason: "FilesMissing", Message: message})
	}
}
