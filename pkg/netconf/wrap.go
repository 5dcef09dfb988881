package netconf

import (
	"bytes"
	"fmt"
	"slices"
	"text/template"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/noun/provider"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
	"github.com/cni-backstop/backstop/pkg/internal/sys/safefile"
)

// Wrap returns Backstop's conflist with a provider's conf as its inline
// delegate. If data is a containerd conf_template, so is the result.
func Wrap(file string, data []byte, changes ...Setting) ([]byte, error) {
	rendered, isTemplate, err := render(file, data)
	if err != nil {
		return nil, err
	}
	list, err := parse(file, rendered)
	if err != nil {
		return nil, err
	}
	if provider.CallsBackstop(settings.Default(), list) {
		return nil, fmt.Errorf("%s already calls Backstop: give the provider's own conf", file)
	}
	if isTemplate && list.Version == "" {
		return nil, fmt.Errorf(`%s has no "cniVersion", and would inherit Backstop's: add the provider's`, file)
	}
	var capabilities []Setting
	for _, name := range provider.Capabilities(list) {
		capabilities = append(capabilities, setting("capabilities."+name, true))
	}
	conf, err := New(slices.Concat(capabilities, changes, []Setting{{"delegate", list.JSON()}})...)
	if err != nil || !isTemplate {
		return conf, err
	}
	return spliceTemplate(conf, data)
}

// spliceTemplate replaces the delegate of conf with the text of a template,
// which is not JSON until containerd renders it.
func spliceTemplate(conf, text []byte) ([]byte, error) {
	const key, delegateIndent = `"delegate": `, "\n      "
	conf, err := edit(conf, []Setting{{"delegate", []byte("null")}})
	text = bytes.TrimSpace(bytes.ReplaceAll(safefile.TrimBOM(text), []byte("\r\n"), []byte("\n")))
	text = bytes.ReplaceAll(text, []byte("\n"), []byte(delegateIndent))
	return bytes.Replace(conf, []byte(key+"null"), append([]byte(key), text...), 1), err
}

// sampleNode has the fields that containerd offers a conf_template.
var sampleNode = struct {
	PodCIDR       string
	PodCIDRRanges []string
	Routes        []string
}{"192.0.2.0/24", []string{"192.0.2.0/24", "2001:db8::/64"}, []string{"0.0.0.0/0", "::/0"}}

// render fills in a conf_template, and returns any other conf as it is.
func render(file string, data []byte) (rendered []byte, isTemplate bool, err error) {
	if !bytes.Contains(data, []byte("{{")) {
		return data, false, nil
	}
	out := &boundedBuffer{}
	parsed, err := template.New(file).Parse(string(data))
	if err == nil {
		err = parsed.Execute(out, sampleNode)
	}
	if err == nil {
		return out.data, true, nil
	}
	// Some providers keep templates of their own in strings.
	if _, jsonErr := conflist.ParseObject(data); jsonErr == nil && conflist.HasConfExtension(file) {
		return data, false, nil
	}
	return nil, false, fmt.Errorf("%w; a conf_template may use only .PodCIDR, .PodCIDRRanges and .Routes", err)
}

type boundedBuffer struct{ data []byte }

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if len(b.data)+len(p) > safefile.MaxSize {
		return 0, safefile.ErrTooLarge
	}
	b.data = append(b.data, p...)
	return len(p), nil
}
