package calllog

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"

	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Reader reads a log from its oldest entry on, and follows it across rotation.
type Reader struct {
	stateDir string
	started  bool
	file     *os.File
	// partial is a last line that has no end yet.
	partial []byte
}

// NewReader returns a reader of the log in stateDir, which need not exist yet.
func NewReader(stateDir string) *Reader {
	return &Reader{stateDir: stateDir}
}

// Read gives visit each entry that was written since the last Read.
func (r *Reader) Read(visit func(Entry)) error {
	if !r.started {
		r.started = true
		if err := r.open(PreviousPath(r.stateDir)); err != nil {
			return err
		}
	}
	// Look before reading, so that nothing written before the rotation is missed.
	isCurrent := r.isCurrent()
	if err := r.drain(visit); err != nil || isCurrent {
		return err
	}
	if err := r.open(Path(r.stateDir)); err != nil {
		return err
	}
	return r.drain(visit)
}

// Close releases the reader's file.
func (r *Reader) Close() {
	if r.file != nil {
		_ = r.file.Close()
	}
	r.file, r.partial = nil, nil
}

func (r *Reader) open(path string) error {
	r.Close()
	f, err := safefile.OpenOwn(path, os.O_RDONLY)
	if safefile.IsAbsent(err) {
		return nil
	}
	r.file = f
	return err
}

func (r *Reader) isCurrent() bool {
	if r.file == nil {
		return false
	}
	open, openErr := r.file.Stat()
	current, err := os.Stat(Path(r.stateDir))
	return openErr == nil && err == nil && os.SameFile(open, current)
}

func (r *Reader) drain(visit func(Entry)) error {
	if r.file == nil {
		return nil
	}
	lines := bufio.NewReader(r.file)
	for {
		piece, err := lines.ReadBytes('\n')
		r.partial = append(r.partial, piece...)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		// A full disk cuts a line short, and the next entry then follows it directly.
		start := max(0, bytes.LastIndex(r.partial, []byte(`{"time":`)))
		var e Entry
		if json.Unmarshal(r.partial[start:], &e) == nil {
			visit(e)
		}
		r.partial = r.partial[:0]
	}
}
