//go:build e2e

package ship

import (
	"encoding/csv"
	"os"
	"strings"
	"testing"

	"github.com/cni-backstop/backstop/test/internal/lab"
)

// A unit is the text of a systemd service. Nodes here have no systemd, so the
// tests run a unit's commands as it would, for the directives that conf/ uses.
type unit string

func (u unit) values(key string) []string {
	var values []string
	for line := range strings.Lines(string(u)) {
		if value, ok := strings.CutPrefix(strings.TrimSpace(line), key+"="); ok {
			values = append(values, value)
		}
	}
	return values
}

// environment lets files override the unit's own settings, as systemd does.
func (u unit) environment(t *testing.T, node *lab.Node) map[string]string {
	t.Helper()
	assignments := u.values("Environment")
	for _, path := range u.values("EnvironmentFile") {
		if path, optional := strings.CutPrefix(path, "-"); !optional || exists(node.Path(path)) {
			assignments = append(assignments, strings.Split(node.ReadFile(t, path), "\n")...)
		}
	}
	environment := map[string]string{}
	for _, assignment := range assignments {
		if name, value, ok := strings.Cut(strings.ReplaceAll(assignment, `"`, ""), "="); ok && name[0] != '#' {
			environment[name] = value
		}
	}
	return environment
}

// commands returns the command lines of one directive, with their environment.
func (u unit) commands(t *testing.T, node *lab.Node, directive string) [][]string {
	t.Helper()
	environment := u.environment(t, node)
	var commands [][]string
	for _, line := range u.values(directive) {
		command := []string{"env"}
		for name, value := range environment {
			command = append(command, name+"="+value)
		}
		line = os.Expand(strings.TrimPrefix(line, "-"), func(name string) string { return environment[name] })
		line = strings.Join(strings.Fields(strings.ReplaceAll(line, `\;`, ";")), " ")
		commands = append(commands, append(command, split(t, line, ' ')...))
	}
	return commands
}

// runOnce runs the commands of one directive, up to the first that fails.
func (u unit) runOnce(t *testing.T, node *lab.Node, directive string) error {
	t.Helper()
	for _, command := range u.commands(t, node, directive) {
		if _, err := node.Try(command...); err != nil {
			return err
		}
	}
	return nil
}

// start runs a unit that stays running.
func (u unit) start(t *testing.T, node *lab.Node) {
	t.Helper()
	commands := u.commands(t, node, "ExecStart")
	if len(commands) != 1 {
		t.Fatalf("want one ExecStart in:\n%s", u)
	}
	node.Daemon(t, commands[0]...)
}

// split cuts text at each separator outside double quotes.
func split(t *testing.T, text string, separator rune) []string {
	t.Helper()
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma = separator
	fields, err := reader.Read()
	check(t, err)
	return fields
}

// agentRestoresThePlugin shows that an agent runs and has found the installation.
func agentRestoresThePlugin(t *testing.T, node *lab.Node, agent unit) {
	t.Helper()
	agent.start(t, node)
	lab.Eventually(t, patience, "the agent is healthy", func() error {
		_, err := node.Try("busybox", "wget", "-qO-", agentHealthURL)
		return err
	})
	node.Remove(t, ownBinary)
	lab.Eventually(t, patience, "the agent restores the plugin", func() error {
		_, err := os.Stat(node.Path(ownBinary))
		return err
	})
}

const agentHealthURL = "http://127.0.0.1:9745/healthz"
