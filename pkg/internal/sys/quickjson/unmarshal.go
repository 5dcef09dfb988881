package quickjson

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"reflect"
	"strconv"
)

// The errors of Unmarshal.
var (
	ErrSyntax = errors.New("invalid JSON")
	ErrType   = errors.New("a JSON value has the wrong type")
)

// Unmarshal stores data in the zero value that v points to. Like the standard
// library, it skips a value of the wrong type and goes on. A json.RawMessage
// shares its bytes with data.
func Unmarshal(data []byte, v any) error {
	if !json.Valid(data) {
		return ErrSyntax
	}
	if !decode(bytes.Trim(data, space), reflect.ValueOf(v).Elem()) {
		return ErrType
	}
	return nil
}

func decode(data []byte, v reflect.Value) (fits bool) {
	switch kind, first := v.Kind(), data[0]; {
	case isRaw(v):
		v.SetBytes(data)
	case first == 'n':
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return decode(data, v.Elem())
	case kind == reflect.String && first == '"':
		v.SetString(Unquote(data))
	case kind == reflect.Bool && (first == 't' || first == 'f'):
		v.SetBool(first == 't')
	case kind == reflect.Slice && first == '[':
		return decodeList(data, v)
	case kind == reflect.Map && first == '{':
		return decodeMap(data, v)
	case kind == reflect.Struct:
		return decodeStruct(data, v)
	default:
		return decodeNumber(string(data), v)
	}
	return true
}

func decodeNumber(text string, v reflect.Value) bool {
	err := ErrType
	switch {
	case v.CanInt():
		var n int64
		if n, err = strconv.ParseInt(text, 10, v.Type().Bits()); err == nil {
			v.SetInt(n)
		}
	case v.CanUint():
		var n uint64
		if n, err = strconv.ParseUint(text, 10, v.Type().Bits()); err == nil {
			v.SetUint(n)
		}
	}
	return err == nil
}

func decodeList(data []byte, v reflect.Value) bool {
	fits := true
	v.Set(reflect.MakeSlice(v.Type(), 0, 0))
	for element := range elements(data) {
		v.Grow(1)
		v.SetLen(v.Len() + 1)
		fits = decode(element, v.Index(v.Len()-1)) && fits
	}
	return fits
}

func decodeMap(data []byte, v reflect.Value) bool {
	fits := true
	v.Set(reflect.MakeMap(v.Type()))
	for key, value := range Members(data) {
		element := reflect.New(v.Type().Elem()).Elem()
		fits = decode(value, element) && fits
		v.SetMapIndex(reflect.ValueOf(key), element)
	}
	return fits
}

func decodeStruct(data []byte, v reflect.Value) bool {
	if unmarshaler, isText := v.Addr().Interface().(encoding.TextUnmarshaler); isText {
		return data[0] == '"' && unmarshaler.UnmarshalText([]byte(Unquote(data))) == nil
	}
	if data[0] != '{' {
		return false
	}
	const usualFields = 32
	fields := make([]field, 0, usualFields)
	eachField(v, func(f field) { fields = append(fields, f) })
	fits := true
	for key, value := range Members(data) {
		for _, f := range fields {
			if f.name == key {
				fits = decode(value, f.value) && fits
			}
		}
	}
	return fits
}
