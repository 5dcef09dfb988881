package netconf_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"text/template"

	"github.com/containernetworking/cni/libcni"

	"github.com/cni-backstop/backstop/pkg/netconf"
)

const kubenet = "\ufeff{\r\n" + `"cniVersion": "0.4.0", "name": "kubenet", "plugins": [{"type": "ptp", "capabilities": {"example.com/x": true}, "ipam": {
  "ranges": [{{range $i, $r := .PodCIDRRanges}}{{if $i}}, {{end}}[{"subnet": "{{$r}}"}]{{end}}]}}]}`

func TestWrappedTemplateRendersToAConfThatLibcniLoads(t *testing.T) {
	wrapped, err := netconf.Wrap("cni.tmpl", []byte(kubenet), netconf.Setting{Key: "fallback.when", Value: []byte(`"never"`)})
	if err != nil {
		t.Fatal(err)
	}
	var rendered bytes.Buffer
	node := map[string][]string{"PodCIDRRanges": {"10.9.0.0/24", "fd00::/64"}}
	if err := template.Must(template.New("").Parse(string(wrapped))).Execute(&rendered, node); err != nil {
		t.Fatal(err)
	}
	list, err := libcni.ConfListFromBytes(rendered.Bytes())
	if err != nil {
		t.Fatalf("%v in\n%s", err, &rendered)
	}
	if declared := list.Plugins[0].Network.Capabilities; !declared["example.com/x"] || declared["ipRanges"] {
		t.Errorf("it declares %v, want the provider's capability and not ipRanges", declared)
	}
	entry := string(list.Plugins[0].Bytes)
	for _, want := range []string{`"type":"backstop"`, `"when":"never"`, `"name":"kubenet"`, `[[{"subnet":"10.9.0.0/24"}],[{"subnet":"fd00::/64"}]]`} {
		if !strings.Contains(entry, want) {
			t.Errorf("%s lacks %s", entry, want)
		}
	}
}

func TestValidate(t *testing.T) {
	own := func(top, entry string) string {
		return `{"name": "b", ` + top + `"plugins": [{"type": "backstop"` + entry + `}]}`
	}
	for _, test := range []struct{ conf, err, warning string }{
		{conf: own("", `, "kubernetes": {"x": 1}`)},
		{conf: `{"name": "n", "plugins": [{"type": "p", "format": "{{.Own}}"}]}`},
		{conf: own("", `, "fallbak": {}`), err: `did you mean "fallback"`},
		{conf: own("", `, "fallback": {"hold": 60}`), err: `"fallback.hold" is 60`},
		{conf: own("", `, "fallback": {"subnets": ["96.0.0.0/3"]}`), err: "96.0.0.0/3, which covers loopback"},
		{conf: own("", `, "fallback": {"subnets": ["169.0.0.0/8"]}`), err: "link-local"},
		{conf: own("", `, "fallback": {"subnets": ["192.0.0.0/2"]}`), err: "multicast"},
		{conf: own("", `, "fallback": {"subnets": ["255.255.255.0/24"]}`), err: "broadcast"},
		{conf: own("", `, "fallback": {"subnets": ["fc00::/6"]}`), err: "link-local"},
		{conf: own("", `, "readyFile": "auto", "fallback": {"subnets": ["240.0.0.0/24", "fd00::/8"]}`)},
		{conf: own(`"fallback": {"when": "never"}, `, ""), err: `"fallback" stands beside "plugins"`},
		{conf: own("", `, "delegate": {"type": "backstop"}`), err: "would loop"},
		{conf: `{"name": "n", "plugins": {{Plugins}}}`, err: `x.conflist:1: function "Plugins" not defined`},
		{conf: `{"name": "n", "plugins": [{"type": " Backstop"}]}`, err: `did you mean "backstop"`},
		{conf: `{{range 99999999}}{{.}}{{end}}`, err: "too large"},
		{conf: own(`"cniVersion": "1.1.0", `, ""), warning: "breaks containerd 1.6"},
		{conf: own("", `}, {"type": "istio-cni"`), warning: `calls "istio-cni" itself`},
		{conf: "{\"name\": \"n\",\n" + `"plugins": [{"type": "p", "node": "__NODE_NAME__"}]}`, warning: "line 2: __NODE_NAME__"},
	} {
		summary, err := netconf.Validate("x.conflist", []byte(test.conf))
		if err != nil {
			if test.err == "" || !strings.Contains(err.Error(), test.err) {
				t.Errorf("%s: error %q, want %q", test.conf, err, test.err)
			}
			continue
		}
		warnings := strings.Join(summary.Warnings, "\n")
		if test.err != "" || !strings.Contains(warnings, test.warning) || test.warning == "" && warnings != "" {
			t.Errorf("%s: valid with warnings %q, want error %q, warning %q", test.conf, warnings, test.err, test.warning)
		}
	}
}

// FuzzUpdate holds Update to its promise: the result has the setting, and a second run changes nothing.
func FuzzUpdate(f *testing.F) {
	fresh, err := netconf.New()
	if err != nil {
		f.Fatal(err)
	}
	f.Add(fresh)
	f.Add([]byte(`{"name": "b", "type": "backstop", "Fallback": {"When": "missing"}}`))
	f.Add([]byte("\ufeff" + `{"name": "b", "Plugins": [{"type": "x"}, {"type": "backstop", "fallback": null}]}`))
	f.Add([]byte(`{"name": "b", "plugins": [{"type": "x"}, {"type": "backstop"}], "PLUGINS": []}`))
	never := netconf.Setting{Key: "fallback.when", Value: json.RawMessage(`"never"`)}
	f.Fuzz(func(t *testing.T, conf []byte) {
		once, err := netconf.Update(conf, never)
		if err != nil {
			return
		}
		if twice, err := netconf.Update(once, never); err != nil || !bytes.Equal(once, twice) {
			t.Fatalf("a second update gives %v:\n%s\nafter\n%s", err, twice, once)
		}
		if effective, err := netconf.Effective(once); err != nil || !bytes.Contains(effective, []byte(`"when": "never"`)) {
			t.Fatalf("the setting is lost (%v):\n%s", err, effective)
		}
	})
}
