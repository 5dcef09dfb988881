package shim

import (
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
)

type panicking struct{}

func (panicking) Read([]byte) (int, error) { panic("out of range") }

func TestAPanicBecomesACNIError(t *testing.T) {
	var (
		stdout strings.Builder
		reply  types.Error
	)
	status := Run(Process{Env: []string{"CNI_COMMAND=STATUS"}, Stdin: panicking{}, Stdout: &stdout, Stderr: io.Discard})
	if err := json.Unmarshal([]byte(stdout.String()), &reply); err != nil || status != 1 || reply.Code != 999 || !strings.Contains(reply.Msg, "out of range") {
		t.Errorf("status %d, and %s", status, &stdout)
	}
}
