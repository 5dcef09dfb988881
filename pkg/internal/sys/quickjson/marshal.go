package quickjson

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// field is an exported field of a struct, or of one that it embeds.
type field struct {
	name, option string
	value        reflect.Value
}

// eachField requires a tag on every field that is to be seen.
func eachField(v reflect.Value, visit func(field)) {
	t := v.Type()
	for i := range t.NumField() {
		f := t.Field(i)
		if name, option, _ := strings.Cut(f.Tag.Get("json"), ","); f.Anonymous {
			eachField(v.Field(i), visit)
		} else if name != "" && name != "-" {
			visit(field{name: name, option: option, value: v.Field(i)})
		}
	}
}

func (f field) isOmitted() bool {
	if kind := f.value.Kind(); f.option == "omitempty" && (kind == reflect.Slice || kind == reflect.Map) {
		return f.value.Len() == 0
	}
	return f.option != "" && f.value.IsZero()
}

func isRaw(v reflect.Value) bool { return v.Type() == reflect.TypeFor[json.RawMessage]() }

// Marshal returns v as one line of JSON.
func Marshal(v any) ([]byte, error) {
	const usualSize = 1024
	e := encoder{out: make([]byte, 0, usualSize)}
	e.value(reflect.ValueOf(v))
	return e.out, e.err
}

type encoder struct {
	out []byte
	err error
}

func (e *encoder) value(v reflect.Value) {
	switch kind := v.Kind(); {
	case (kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map) && v.IsNil():
		e.out = append(e.out, "null"...)
	case kind == reflect.Pointer:
		e.value(v.Elem())
	case kind == reflect.String:
		e.out = AppendString(e.out, v.String())
	case kind == reflect.Bool:
		e.out = strconv.AppendBool(e.out, v.Bool())
	case v.CanInt():
		e.out = strconv.AppendInt(e.out, v.Int(), 10)
	case v.CanUint():
		e.out = strconv.AppendUint(e.out, v.Uint(), 10)
	case v.CanFloat():
		e.out = strconv.AppendFloat(e.out, v.Float(), 'f', -1, 64)
	case isRaw(v):
		e.raw(v.Bytes())
	case kind == reflect.Slice:
		e.list(v)
	case kind == reflect.Map:
		e.object(entries(v))
	case kind == reflect.Struct:
		e.structure(v)
	default:
		e.err = fmt.Errorf("cannot encode a %s", v.Type())
	}
}

func (e *encoder) raw(data []byte) {
	out := bytes.NewBuffer(e.out)
	if err := json.Compact(out, data); err != nil {
		e.err = err
	}
	e.out = out.Bytes()
}

func (e *encoder) list(v reflect.Value) {
	e.out = append(e.out, '[')
	for i := range v.Len() {
		if i > 0 {
			e.out = append(e.out, ',')
		}
		e.value(v.Index(i))
	}
	e.out = append(e.out, ']')
}

func entries(v reflect.Value) func(func(field)) {
	keys := v.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	return func(visit func(field)) {
		for _, key := range keys {
			visit(field{name: key.String(), value: v.MapIndex(key)})
		}
	}
}

func (e *encoder) structure(v reflect.Value) {
	marshaler, isText := v.Interface().(encoding.TextMarshaler)
	if !isText {
		e.object(func(visit func(field)) { eachField(v, visit) })
		return
	}
	text, err := marshaler.MarshalText()
	if e.out = AppendString(e.out, string(text)); err != nil {
		e.err = err
	}
}

func (e *encoder) object(each func(func(field))) {
	e.out = append(e.out, '{')
	start := len(e.out)
	each(func(f field) {
		if f.isOmitted() {
			return
		}
		if len(e.out) > start {
			e.out = append(e.out, ',')
		}
		e.out = append(AppendString(e.out, f.name), ':')
		e.value(f.value)
	})
	e.out = append(e.out, '}')
}
