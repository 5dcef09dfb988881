package procs

import (
	"os/exec"
	"strings"
	"testing"
	"time"
)

// Output would wait for the grandchild, which holds the pipe.
func TestWithinKillsWhatWorkStartsAndGoesOnStarting(t *testing.T) {
	begun := time.Now()
	err := Within(time.Now().Add(50*time.Millisecond), func() (err error) {
		for range 2 {
			_, err = exec.Command("sh", "-c", "sleep 60 & wait").Output()
		}
		return err
	})
	if err == nil || !strings.Contains(err.Error(), "timed out") || time.Since(begun) >= time.Minute {
		t.Errorf("got %v", err)
	}
}
