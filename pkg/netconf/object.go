package netconf

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
)

// object is a JSON object that keeps the order of its keys, so that an edit
// leaves the rest of an operator's file as they know it.
type object []member

type member struct {
	key   string
	value json.RawMessage
}

// parseObject takes valid JSON. Anything but an object gives an empty one.
func parseObject(data []byte) object {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if open, _ := decoder.Token(); open != json.Delim('{') {
		return nil
	}
	var o object
	for decoder.More() {
		token, _ := decoder.Token()
		key, _ := token.(string)
		var value json.RawMessage
		if decoder.Decode(&value) != nil {
			break
		}
		o = append(o, member{key, value})
	}
	return o
}

// index finds the member that counts: the last of that name, else one in another case.
func (o object) index(key string) int {
	for i, m := range slices.Backward(o) {
		if m.key == key {
			return i
		}
	}
	return slices.IndexFunc(o, func(m member) bool { return strings.EqualFold(m.key, key) })
}

func (o object) get(key string) json.RawMessage {
	if i := o.index(key); i >= 0 {
		return o[i].value
	}
	return nil
}

// set gives path a value. A nil value removes it, and any section that this empties.
func (o object) set(path []string, value json.RawMessage) object {
	key := path[0]
	if len(path) > 1 {
		section := parseObject(o.get(key)).set(path[1:], value)
		if value = nil; len(section) > 0 {
			value = section.json()
		}
	}
	switch i := o.index(key); {
	case value == nil:
		return slices.DeleteFunc(o, func(m member) bool { return strings.EqualFold(m.key, key) })
	case i < 0:
		return append(o, member{key, value})
	default:
		o[i] = member{key, value}
		return o
	}
}

func (o object) json() json.RawMessage {
	pairs := make([]json.RawMessage, len(o))
	for i, m := range o {
		pairs[i] = slices.Concat(conflist.Quote(m.key), []byte(":"), m.value)
	}
	return joinJSON("{", pairs, "}")
}

func joinJSON(open string, items []json.RawMessage, end string) json.RawMessage {
	out := []byte(open)
	for i, item := range items {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, item...)
	}
	return append(out, end...)
}
