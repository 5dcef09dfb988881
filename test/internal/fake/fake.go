// Package fake scripts and observes the fake provider, a plugin for the faults
// that a real one cannot be made to show. It can be installed under any names;
// each has its own script and ledger. All of it lives in files, outside the
// conf, so the fake can stand in for a real provider's binary.
package fake

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Dir holds the scripts, the ledgers and the calls. It outlives a reboot.
const Dir = "/var/lib/fake"

// Address is what the fake gives a pod when it has no prevResult and no Delegate.
const Address = "10.77.0.2"

// Script says how the fake behaves. With none it succeeds and makes no link.
type Script struct {
	// Faults are keyed by verb, such as "DEL".
	Faults map[string]Fault
	// Delegate is the conf of a plugin that does the real work, found through
	// CNI_PATH, as flannel calls bridge. It gets the caller's name and version.
	Delegate json.RawMessage `json:",omitempty"`
	// KeyByPodName keys the ledger by pod name instead of container ID.
	KeyByPodName bool
}

// Fault is what goes wrong in one verb, in the order of its fields.
type Fault struct {
	// AfterWork lets the ledger and the delegate do their work first.
	AfterWork bool
	Stderr    string
	// Child starts a process that never ends and holds the output pipes.
	Child bool
	Sleep time.Duration
	// Flood is a number of megabytes of spaces to print.
	Flood int
	// Stdout is printed instead of an answer, followed by exit status Exit.
	Stdout string
	Exit   int
	// Code and Message make a CNI error.
	Code    uint
	Message string
}

// Forever is a Sleep that no test outlasts.
const Forever = time.Hour

// Call is one run of the fake.
type Call struct {
	// Plugin is the name that it ran under, and Path the file that ran.
	Plugin, Path string
	Verb         string
	Args         []string
	Env          map[string]string
	Stdin        string
}

// Set replaces the script of the fake named plugin.
func Set(plugin string, script Script) error {
	content, err := json.Marshal(script)
	if err != nil {
		return err
	}
	path := scriptPath(plugin)
	return errors.Join(os.MkdirAll(Dir, 0o755), os.WriteFile(path+".new", content, 0o644), os.Rename(path+".new", path))
}

// Load returns the script of the fake named plugin.
func Load(plugin string) (Script, error) {
	var script Script
	content, err := os.ReadFile(scriptPath(plugin))
	if err != nil {
		return script, ignoreAbsent(err)
	}
	return script, json.Unmarshal(content, &script)
}

func scriptPath(plugin string) string { return filepath.Join(Dir, plugin+".json") }

const callsPath = Dir + "/calls"

// Record notes a call.
func Record(call Call) error {
	if err := os.MkdirAll(Dir, 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(callsPath, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(call), file.Close())
}

// TakeCalls returns the calls of all fakes since it was last used, oldest first.
func TakeCalls() ([]Call, error) {
	content, err := os.ReadFile(callsPath)
	if err != nil {
		return nil, ignoreAbsent(err)
	}
	var calls []Call
	for line := range bytes.Lines(content) {
		var call Call
		if err := json.Unmarshal(line, &call); err != nil {
			return nil, err
		}
		calls = append(calls, call)
	}
	return calls, os.Remove(callsPath)
}

// LedgerDir holds one file for each pod that the fake named plugin has added
// and not yet deleted: state that only the provider itself can free.
func LedgerDir(plugin string) string { return filepath.Join(Dir, "ledger", plugin) }

// Ledger returns the keys in the ledger of the fake named plugin.
func Ledger(plugin string) ([]string, error) {
	entries, err := os.ReadDir(LedgerDir(plugin))
	var keys []string
	for _, entry := range entries {
		keys = append(keys, entry.Name())
	}
	return keys, ignoreAbsent(err)
}

func ignoreAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
