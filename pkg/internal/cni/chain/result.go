package chain

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/types/create"

	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
)

// Result is a plugin's answer to ADD.
type Result struct {
	// JSON is the answer as it was given, with its version filled in.
	JSON    json.RawMessage
	version string
	typed   types.Result
}

// ParseResult reads the answer of a plugin that was called with confVersion.
func ParseResult(data []byte, confVersion string) (*Result, error) {
	object, err := conflist.ParseObject(data)
	if err != nil {
		return nil, err
	}
	r := &Result{}
	if err := object.String("cniVersion", &r.version); err != nil {
		return nil, err
	}
	if r.version == "" {
		r.version = explicit(confVersion)
		object["cniVersion"] = conflist.Quote(r.version)
	}
	if hasNullEntry(object) {
		return nil, errors.New("a list in the result holds null")
	}
	r.JSON = object.JSON()
	if r.typed, err = create.Create(r.version, r.JSON); err != nil {
		return nil, err
	}
	return r, nil
}

// warmUp makes encoding/json analyse the library's result types. That takes
// longer than decoding a result, and can be done while the plugin runs.
func warmUp(version string) {
	_, _ = create.Create(explicit(version), []byte(`{"interfaces":[{}],"ips":[{}],"routes":[{}],"dns":{}}`))
}

// hasNullEntry guards the library's converters, which would panic.
func hasNullEntry(object conflist.Object) bool {
	for key, value := range object {
		isList := slices.Contains([]string{"ips", "interfaces", "routes"}, strings.ToLower(key))
		var entries []*struct{}
		if isList && bytes.Contains(value, []byte("null")) && json.Unmarshal(value, &entries) == nil && slices.Contains(entries, nil) {
			return true
		}
	}
	return false
}

// NewResult wraps a result that Backstop made itself.
func NewResult(typed *current.Result) (*Result, error) {
	data, err := json.Marshal(typed)
	return &Result{JSON: data, version: typed.CNIVersion, typed: typed}, err
}

func explicit(version string) string {
	return cmp.Or(version, "0.1.0")
}

// ForRuntime returns the result in the version that the runtime asked for,
// untouched if it already is.
func (r *Result) ForRuntime(version string) (json.RawMessage, error) {
	version = explicit(version)
	if version == r.version {
		return r.JSON, nil
	}
	if !conflist.AtLeast(version, "1.0.0") || !conflist.AtLeast(r.version, "1.0.0") {
		return r.ForPlugin(version)
	}
	// These differ in their label alone.
	object, err := conflist.ParseObject(r.JSON)
	if err != nil {
		return nil, err
	}
	object["cniVersion"] = conflist.Quote(version)
	return object.JSON(), nil
}

// ForPlugin returns the result as a prevResult. It goes through the library's
// types, as it does in every runtime. A nil Result gives nil.
func (r *Result) ForPlugin(version string) (json.RawMessage, error) {
	if r == nil {
		return nil, nil
	}
	converted, err := r.typed.GetAsVersion(explicit(version))
	if err != nil {
		return nil, fmt.Errorf("convert the result from version %s to %s: %w", r.version, explicit(version), err)
	}
	return json.Marshal(converted)
}

// Current returns the result in the newest form. It is empty for a nil Result.
func (r *Result) Current() *current.Result {
	if r != nil {
		if converted, err := current.NewResultFromResult(r.typed); err == nil {
			return converted
		}
	}
	return &current.Result{CNIVersion: current.ImplementedSpecVersion}
}

// Addresses returns the addresses that the result assigns.
func (r *Result) Addresses() []netip.Addr { return r.AddressesOf("") }

// AddressesOf leaves out those that it assigns to an interface of another name, unless ifName is empty.
func (r *Result) AddressesOf(ifName string) (addrs []netip.Addr) {
	result := r.Current()
	for _, ip := range result.IPs {
		i := ip.Interface
		isOthers := ifName != "" && i != nil && *i >= 0 && *i < len(result.Interfaces) && result.Interfaces[*i].Name != ifName
		if addr, ok := netip.AddrFromSlice(ip.Address.IP); ok && !isOthers {
			addrs = append(addrs, addr.Unmap())
		}
	}
	return addrs
}

// HostInterfaces returns the result's links outside the pod. They include
// shared ones, such as a bridge.
func (r *Result) HostInterfaces() []string {
	var names []string
	for _, link := range r.Current().Interfaces {
		if link.Sandbox == "" && link.Name != "" {
			names = append(names, link.Name)
		}
	}
	return names
}

// Namespace returns the path that the result gives for the pod's interface, or "".
func (r *Result) Namespace(ifName string) string {
	for _, link := range r.Current().Interfaces {
		if link.Name == ifName && strings.HasPrefix(link.Sandbox, "/") {
			return link.Sandbox
		}
	}
	return ""
}
