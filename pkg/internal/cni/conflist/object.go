package conflist

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/sys/quickjson"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// MaxDepth bounds how deep objects and lists nest.
const MaxDepth = 100

// Object is a JSON object whose values pass through untouched.
type Object map[string]json.RawMessage

// ParseObject reads one JSON object, with or without a byte-order mark. Its
// error is an *Error.
func ParseObject(data []byte) (Object, error) {
	data = safefile.TrimBOM(data)
	if at := tooDeepAt(data); at >= 0 {
		return nil, errorAt(data, at, "nested more than 100 levels deep")
	}
	if !json.Valid(data) || bytes.TrimSpace(data)[0] != '{' {
		return nil, explain(data)
	}
	object := Object{}
	for key, value := range quickjson.Members(data) {
		object[key] = value
	}
	return object, nil
}

func tooDeepAt(data []byte) int {
	depth := 0
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			i = quickjson.StringEnd(data, i) - 1
		case '{', '[':
			if depth++; depth > MaxDepth {
				return i
			}
		case '}', ']':
			depth--
		}
	}
	return -1
}

// Get returns the value of key, or nil if it is absent or null. Like the JSON
// decoder that runtimes and plugins use, it falls back on another case.
func (o Object) Get(key string) json.RawMessage {
	value, found := o[key]
	if !found {
		for other, v := range o {
			if strings.EqualFold(other, key) {
				value = v
			}
		}
	}
	if string(value) == "null" {
		return nil
	}
	return value
}

// Decode stores the value of key in into, if there is one. want describes the
// right type to the operator.
func (o Object) Decode(key, want string, into any) error {
	if value := o.Get(key); value != nil && quickjson.Unmarshal(value, into) != nil {
		return badValue(o, key, want)
	}
	return nil
}

// String is Decode for a string.
func (o Object) String(key string, into *string) error {
	return o.Decode(key, "a string", into)
}

// JSON returns the object with its keys sorted, as libcni sends it.
func (o Object) JSON() json.RawMessage {
	size := len("{}")
	for key, value := range o {
		size += len(key) + len(value) + len(`"":,`)
	}
	out := append(make([]byte, 0, size), '{')
	for i, key := range slices.Sorted(maps.Keys(o)) {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(quickjson.AppendString(out, key), ':'), o[key]...)
	}
	return append(out, '}')
}

// Quote returns s as a JSON string.
func Quote(s string) json.RawMessage {
	return quickjson.AppendString(nil, s)
}
