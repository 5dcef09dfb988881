package chain

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func script(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "plugin")
	if err := os.WriteFile(path, []byte(content), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

func run(path string, stdin []byte) ([]byte, error) {
	return Run(path, Call{Env: os.Environ()}, func() []byte { return stdin }, time.Now().Add(time.Minute))
}

func TestFailuresAreClassified(t *testing.T) {
	reply := func(json string) string { return "#!/bin/sh\necho '" + json + "'; exit 1" }
	for content, want := range map[string]Kind{
		reply(`{"code":11,"msg":"agent down"}`): Failed,
		reply(`not JSON`):                       Failed,
		reply(`{"code":999,"msg":"failed to find plugin \"x\" in path [/]"}`):     CalleeMissing,
		reply(`{"code":999,"msg":"x","details":"fork/exec /x: exec format bad"}`): CalleeMissing,
		reply(`{"code":1,"msg":"incompatible CNI versions"}`):                     CannotRun,
		"#!/bin/sh\nexit 127":      CannotRun,
		"#!/bin/sh\nkill -BUS $$":  CannotRun,
		"#!/bin/sh\nkill -TERM $$": Failed,
		"#!/bin/sh\nexec yes":      Failed,
		"#!/absent/sh\n":           CannotRun,
		"no program":               CannotRun,
	} {
		if _, err := run(script(t, content), nil); err == nil || KindOf(err) != want {
			t.Errorf("%q: got kind %d (%v), want %d", content, KindOf(err), err, want)
		}
	}
}

func TestLargeInputAndOutputDoNotDeadlock(t *testing.T) {
	input := bytes.Repeat([]byte("x"), 3<<20)
	if output, err := run(script(t, "#!/bin/sh\nexec cat"), input); err != nil || !bytes.Equal(output, input) {
		t.Errorf("got %d bytes, %v", len(output), err)
	}
	if _, err := run(script(t, "#!/bin/sh\n"), input); err != nil {
		t.Errorf("a plugin need not read its input: %v", err)
	}
}

func TestABusyBinaryIsRetried(t *testing.T) {
	path := script(t, "#!/bin/sh\necho ran")
	writer, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	time.AfterFunc(100*time.Millisecond, func() { writer.Close() })
	if output, err := run(path, nil); err != nil || string(output) != "ran\n" {
		t.Errorf("got %q, %v", output, err)
	}
}

func TestADeadlineEndsThePlugin(t *testing.T) {
	_, err := Run(script(t, "#!/bin/sh\nwhile :; do echo noise >&2; done"), Call{}, func() []byte { return nil }, time.Now().Add(50*time.Millisecond))
	if failure, ok := errors.AsType[*Error](err); !ok || failure.Kind != TimedOut {
		t.Errorf("got %v", err)
	}
}

func FuzzArgs(f *testing.F) {
	f.Add("IgnoreUnknown=1;NOMAD_META={\"a\":\"b=c\"};;x", "default", "web")
	f.Fuzz(func(t *testing.T, others, namespace, name string) {
		if strings.Contains(namespace+name, ";") || strings.Contains(others, "K8S_POD_NAME") || name == "" {
			return
		}
		if got := Pod(others + ";K8S_POD_NAME=" + name + ";K8S_POD_NAMESPACE=" + namespace + ";" + others); got != namespace+"/"+name {
			t.Fatalf("got %q", got)
		}
	})
}

// FuzzResult requires that no answer of a plugin can panic the library's converters.
func FuzzResult(f *testing.F) {
	f.Add([]byte(`{"cniVersion":"1.0.0","interfaces":[{"name":"a"}],"ips":[{"address":"10.0.0.2/24","interface":0}],"routes":[{"dst":"::/0"}]}`))
	f.Add([]byte(`{"cniVersion":"0.2.0","ip4":{"ip":"10.0.0.2/24","routes":[{"dst":"0.0.0.0/0"}]}}`))
	f.Add([]byte(`{"cniVersion":"0.4.0","IPs":[null]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		result, err := ParseResult(data, "0.4.0")
		if err != nil {
			return
		}
		if _, err := ParseResult(result.JSON, ""); err != nil {
			t.Fatalf("%s does not read back: %v", result.JSON, err)
		}
		for _, version := range []string{"0.2.0", "0.4.0", "1.1.0"} {
			_, _ = result.ForPlugin(version)
		}
		result.Addresses()
		result.HostInterfaces()
	})
}
