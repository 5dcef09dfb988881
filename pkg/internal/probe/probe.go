// Package probe proves that a plugin runs, by asking for its VERSION.
package probe

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/containernetworking/cni/pkg/version"
)

const (
	timeout   = 10 * time.Second
	maxOutput = 16 << 10
)

// Versions returns the spec versions that the plugin at path supports.
func Versions(ctx context.Context, path string) ([]string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer within %v", timeout))
	defer cancel()
	var stdout, stderr headBuffer
	cmd := exec.CommandContext(ctx, path)
	// Plugins built on early libraries insist on these even for VERSION.
	cmd.Env = append(os.Environ(), "CNI_COMMAND=VERSION", "CNI_CONTAINERID=", "CNI_NETNS=dummy", "CNI_IFNAME=dummy", "CNI_PATH=dummy")
	cmd.Stdin = bytes.NewReader([]byte(`{"cniVersion":"` + version.Current() + `"}`))
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	err := cmd.Run()
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if output := bytes.TrimSpace(append(stdout.data, stderr.data...)); err != nil && len(output) > 0 {
		return nil, fmt.Errorf("VERSION failed: %w: %.200q", err, output)
	} else if err != nil {
		return nil, fmt.Errorf("VERSION failed: %w", err)
	}
	info, err := (&version.PluginDecoder{}).Decode(stdout.data)
	if err != nil {
		return nil, fmt.Errorf("it answers VERSION with %.200q, which is no list of versions", stdout.data)
	}
	return info.SupportedVersions(), nil
}

// headBuffer keeps the start of what is written to it.
type headBuffer struct{ data []byte }

func (b *headBuffer) Write(p []byte) (int, error) {
	b.data = append(b.data, p[:min(len(p), maxOutput-len(b.data))]...)
	return len(p), nil
}
