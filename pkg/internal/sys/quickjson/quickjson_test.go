package quickjson

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"reflect"
	"testing"
)

// Keys have no letters, so that the standard library's matching of other cases cannot differ.
type Embedded struct {
	Flag bool `json:"0,omitempty"`
}

type sample struct {
	Embedded
	Text    string                     `json:"1"`
	Int     int32                      `json:"2,omitempty"`
	Uint    uint64                     `json:"3"`
	Raw     json.RawMessage            `json:"4,omitempty"`
	Next    *sample                    `json:"5,omitempty"`
	Subnets []netip.Prefix             `json:"6"`
	Map     map[string]json.RawMessage `json:"7,omitempty"`
	Inner   Embedded                   `json:"8,omitzero"`
	Skipped int                        `json:"-"`
}

func standard(t *testing.T, v any) []byte {
	t.Helper()
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

// FuzzAgreesWithTheStandardLibrary reads any input with both, and writes the result with both.
func FuzzAgreesWithTheStandardLibrary(f *testing.F) {
	f.Add([]byte(` {"0":true,"1":"é\n\"<\ud800","2":-7,"3":18446744073709551615,"4":[ 1e400,` + "\n" + `{"a":"]"} ],
		"5":{"6":[],"8":{"0":true}},"6":["10.0.0.0/8"],"7":{"b":null,"a":{}},"9":0,"-":1} `))
	f.Add([]byte(`{"2":2147483648,"1":"kept","6":{}}`))
	f.Add([]byte(`{"1":`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var got, want, back sample
		err, wantErr := Unmarshal(data, &got), json.Unmarshal(data, &want)
		if (err == nil) != (wantErr == nil) {
			t.Fatalf("got %v, want %v", err, wantErr)
		}
		if err != nil || hasRepeatedKey(data) {
			return
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("read %+v, want %+v", got, want)
		}
		line, err := Marshal(&got)
		if err != nil || bytes.Contains(line, []byte{'\n'}) || json.Unmarshal(line, &back) != nil || !bytes.Equal(standard(t, back), standard(t, want)) {
			t.Fatalf("wrote %s, %v; want %s", line, err, standard(t, want))
		}
	})
}

// The standard library merges the values of a repeated key, which no file of ours has.
func hasRepeatedKey(data []byte) bool {
	if bytes.TrimSpace(data)[0] != '{' {
		return false
	}
	seen := map[string]bool{}
	for key, value := range Members(data) {
		if seen[key] || hasRepeatedKey(value) {
			return true
		}
		seen[key] = true
	}
	return false
}

func TestEmptyFieldsAreLeftOut(t *testing.T) {
	if line, err := Marshal(sample{Map: map[string]json.RawMessage{}, Skipped: 1}); err != nil || string(line) != `{"1":"","3":0,"6":null}` {
		t.Errorf("got %s, %v", line, err)
	}
}
