package calllog

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestAFollowerMissesNothingAcrossRotation(t *testing.T) {
	dir := t.TempDir()
	reader, read := NewReader(dir), 0
	defer reader.Close()
	const entries = 2 * MaxSize / 1000
	for i := range entries {
		e := Entry{Time: time.Now(), ContainerID: strconv.Itoa(i), Pod: "a\n\x1b\"", Error: strings.Repeat("é", 5000)}
		if err := Append(dir, e); err != nil {
			t.Fatal(err)
		}
		if i%500 != 0 && i != entries-1 {
			continue
		}
		err := reader.Read(func(got Entry) {
			if got.ContainerID != strconv.Itoa(read) || got.Pod != e.Pod {
				t.Fatalf("entry %d is %q of %q", read, got.ContainerID, got.Pod)
			}
			read++
		})
		if err != nil || read != i+1 {
			t.Fatalf("read %d of %d: %v", read, i+1, err)
		}
	}
	for _, path := range []string{Path(dir), PreviousPath(dir)} {
		if info, err := os.Stat(path); err != nil || info.Size() > MaxSize+2048 {
			t.Errorf("%s: %+v, %v", path, info, err)
		}
	}
}
