// Package quickjson is the part of encoding/json that the plugin's own types
// need, for a process that lives a few milliseconds.
//
// encoding/json analyses each type on first use, which costs each call a quarter
// of a Go program's start (docs/performance.md). This package walks the value
// instead, and serves only confs, state files and the log. It reads the same
// struct tags and leaves validation, and any string that needs escapes, to the
// standard library. Keys match by exact case.
package quickjson

import (
	"bytes"
	"encoding/json"
	"iter"
	"unicode/utf8"
)

const space = " \t\r\n"

// Members yields the keys and values of an object that json.Valid accepts.
func Members(object []byte) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		var key []byte
		for token := range elements(object) {
			if key == nil {
				key = token
				continue
			}
			if !yield(Unquote(key), token) {
				return
			}
			key = nil
		}
	}
}

// elements yields what stands directly inside a valid list or object.
func elements(data []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		rest := bytes.TrimLeft(data, space)[1:]
		for {
			rest = bytes.TrimLeft(rest, space+",:")
			if rest[0] == '}' || rest[0] == ']' {
				return
			}
			end := valueEnd(rest)
			if !yield(rest[:end:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}

func valueEnd(data []byte) int {
	if data[0] != '"' && data[0] != '{' && data[0] != '[' {
		return bytes.IndexAny(data, space+",]}")
	}
	for i, depth := 0, 0; ; i++ {
		switch data[i] {
		case '"':
			i = StringEnd(data, i) - 1
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		}
		if depth == 0 {
			return i + 1
		}
	}
}

// StringEnd returns the index after the string that opens at start.
func StringEnd(data []byte, start int) int {
	for i := start + 1; i < len(data); i++ {
		switch data[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	return len(data)
}

// Unquote returns the value of a valid JSON string.
func Unquote(quoted []byte) string {
	if len(quoted) >= 2 && bytes.IndexByte(quoted, '\\') < 0 && utf8.Valid(quoted) {
		return string(quoted[1 : len(quoted)-1])
	}
	var s string
	_ = json.Unmarshal(quoted, &s) // It is valid.
	return s
}

// AppendString appends s as a JSON string.
func AppendString(out []byte, s string) []byte {
	for _, c := range []byte(s) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			quoted, _ := json.Marshal(s) // A string always marshals.
			return append(out, quoted...)
		}
	}
	return append(append(append(out, '"'), s...), '"')
}
