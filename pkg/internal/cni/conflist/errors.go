package conflist

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// Error says where a conf is wrong, and why.
type Error struct {
	// File is empty for a conf that did not come from a file.
	File         string
	Line, Column int
	Cause        string
}

func (e *Error) Error() string {
	place := fmt.Sprintf("line %d, column %d: %s", e.Line, e.Column, e.Cause)
	if e.File == "" {
		return place
	}
	return e.File + ": " + place
}

func errorAt(data []byte, offset int, cause string) *Error {
	before := data[:max(0, min(offset, len(data)))]
	return &Error{
		Line:   1 + bytes.Count(before, []byte{'\n'}),
		Column: len(before) - bytes.LastIndexByte(before, '\n'),
		Cause:  cause,
	}
}

// keyError is a fault in well-formed JSON, before it is given a place.
type keyError struct {
	key   string
	value json.RawMessage
	cause string
}

func (e *keyError) Error() string { return e.cause }

func badValue(o Object, key, want string) error {
	value := o.Get(key)
	cause := fmt.Sprintf("%q is %s: it must be %s", key, Excerpt(value), want)
	if word := placeholderAt(bytes.Trim(value, `"`)); word != "" {
		cause = fmt.Sprintf("%q is the unfilled placeholder %s: it must be %s", key, word, want)
	}
	return &keyError{key: key, value: value, cause: cause}
}

// Excerpt describes a value in a message. It shows no part of an object, which
// could hold a token.
func Excerpt(value json.RawMessage) string {
	const longest = 64
	switch {
	case len(value) == 0:
		return "absent"
	case value[0] == '{':
		return "an object"
	case value[0] == '[':
		return "a list"
	case len(value) > longest:
		return strings.ToValidUTF8(string(value[:longest]), "") + "..."
	}
	return string(value)
}

// locate turns a keyError into an Error at that key.
func locate(data []byte, err error) error {
	var bad *keyError
	if !errors.As(err, &bad) {
		return err
	}
	key, offset := Quote(bad.key), 0
	for from := 0; ; {
		i := bytes.Index(data[from:], key)
		if i < 0 {
			break
		}
		from += i + len(key)
		if bytes.HasPrefix(bytes.TrimLeft(data[from:], ": \t\r\n"), bad.value) {
			offset = from - len(key)
			break
		}
	}
	return errorAt(data, offset, strings.ReplaceAll(err.Error(), "\n", "; "))
}

// explain says what a file that is no JSON object probably is instead.
func explain(data []byte) *Error {
	err := json.Unmarshal(data, new(json.RawMessage))
	var syntax *json.SyntaxError
	switch {
	case len(bytes.Trim(data, " \t\r\n\x00")) == 0:
		return errorAt(data, 0, "the file is empty")
	case bytes.HasPrefix(data, []byte("\xff\xfe")), bytes.HasPrefix(data, []byte("\xfe\xff")),
		bytes.IndexByte(data[:min(2, len(data))], 0) >= 0:
		return errorAt(data, 0, "the file is UTF-16 or UTF-32: save it as UTF-8")
	case !errors.As(err, &syntax):
		return errorAt(data, 0, "the top level must be a JSON object")
	case strings.Contains(syntax.Error(), "unexpected end"):
		return errorAt(data, len(data), "the JSON ends too early: the file is cut short")
	}
	at := max(0, int(syntax.Offset)-1)
	return errorAt(data, at, syntaxCause(data[:at], data[at:], syntax))
}

func syntaxCause(before, rest []byte, err error) string {
	has := func(prefix string) bool { return bytes.HasPrefix(rest, []byte(prefix)) }
	switch {
	case has("//"), has("/*"), has("#"):
		return "JSON has no comments: remove this one"
	case (has("}") || has("]")) && bytes.HasSuffix(bytes.TrimSpace(before), []byte{','}):
		return "a trailing comma: remove the comma before this bracket"
	case placeholderAt(rest) != "":
		return "the placeholder " + placeholderAt(rest) + " was never filled in"
	case has("{{"), has("${"), has("{") && bytes.HasSuffix(before, []byte{'{'}):
		return "a template placeholder was never filled in"
	case has("'"), has("“"), has("”"):
		return `JSON strings take straight double quotes (")`
	case !bytes.Contains(before, []byte{'{'}) && (bytes.Contains(rest, []byte(": ")) || bytes.Contains(rest, []byte(":\n"))):
		return "this is not JSON (YAML, perhaps): a CNI conf must be one JSON object"
	}
	return "invalid JSON: " + err.Error()
}
