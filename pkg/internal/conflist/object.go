package conflist

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// MaxDepth bounds how deep objects and lists nest.
const MaxDepth = 100

// Object is a JSON object whose values pass through untouched.
type Object map[string]json.RawMessage

// ParseObject reads one JSON object, with or without a byte-order mark. Its
// error is an *Error.
func ParseObject(data []byte) (Object, error) {
	data = bytes.TrimPrefix(data, []byte("\xef\xbb\xbf"))
	if at := tooDeepAt(data); at >= 0 {
		return nil, errorAt(data, at, "nested more than 100 levels deep")
	}
	var object Object
	if err := json.Unmarshal(data, &object); err != nil || object == nil {
		return nil, explain(data, err)
	}
	return object, nil
}

func tooDeepAt(data []byte) int {
	depth, inString := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
		case inString:
		case c == '{' || c == '[':
			if depth++; depth > MaxDepth {
				return i
			}
		case c == '}' || c == ']':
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
	if value := o.Get(key); value != nil && json.Unmarshal(value, into) != nil {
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
	out := []byte{'{'}
	for i, key := range slices.Sorted(maps.Keys(o)) {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(append(out, Quote(key)...), ':'), o[key]...)
	}
	return append(out, '}')
}

// Quote returns s as a JSON string.
func Quote(s string) json.RawMessage {
	quoted, _ := json.Marshal(s) // A string always marshals.
	return quoted
}
