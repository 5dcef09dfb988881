// Command provider is the fake provider that package fake describes.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/cni-backstop/backstop/test/internal/fake"
)

const childArg = "child"

func main() {
	if len(os.Args) > 1 && os.Args[1] == childArg {
		time.Sleep(fake.Forever)
		return
	}
	if err := run(); err != nil {
		failure, ok := errors.AsType[*types.Error](err)
		if !ok {
			failure = types.NewError(types.ErrInternal, err.Error(), "")
		}
		_ = failure.Print() // the exit status still tells
		os.Exit(1)
	}
}

type request struct {
	fake.Call
	script fake.Script
	conf   struct {
		CNIVersion string          `json:"cniVersion"`
		Name       string          `json:"name"`
		PrevResult json.RawMessage `json:"prevResult"`
	}
}

func run() error {
	r, err := readRequest()
	if err != nil {
		return err
	}
	fault := r.script.Faults[r.Verb]
	if !fault.AfterWork {
		if err := show(fault); err != nil {
			return err
		}
	}
	answer, err := r.work()
	if err == nil && fault.AfterWork {
		err = show(fault)
	}
	if err != nil || answer == nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(answer)
}

func readRequest() (*request, error) {
	stdin, err := io.ReadAll(os.Stdin)
	if err != nil {
		return nil, err
	}
	r := &request{Call: fake.Call{
		Plugin: filepath.Base(os.Args[0]), Verb: os.Getenv("CNI_COMMAND"),
		Args: os.Args[1:], Env: map[string]string{}, Stdin: string(stdin),
	}}
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		r.Env[name] = value
	}
	if r.Path, err = os.Executable(); err != nil {
		return nil, err
	}
	if r.script, err = fake.Load(r.Plugin); err != nil {
		return nil, err
	}
	if r.Verb != "VERSION" {
		err = json.Unmarshal(stdin, &r.conf)
	}
	return r, errors.Join(err, fake.Record(r.Call))
}

func show(fault fake.Fault) error {
	fmt.Fprint(os.Stderr, fault.Stderr)
	if fault.Child {
		child := exec.Command("/proc/self/exe", childArg)
		child.Stdout, child.Stderr = os.Stdout, os.Stderr
		if err := child.Start(); err != nil {
			return err
		}
	}
	time.Sleep(fault.Sleep)
	for range fault.Flood {
		fmt.Print(strings.Repeat(" ", 1<<20))
	}
	if fault.Stdout != "" || fault.Exit != 0 {
		fmt.Print(fault.Stdout)
		os.Exit(fault.Exit)
	}
	if fault.Code != 0 {
		return types.NewError(fault.Code, fault.Message, "")
	}
	return nil
}

func (r *request) work() (any, error) {
	switch r.Verb {
	case "VERSION":
		return version.All, nil
	case "ADD":
		return r.add()
	case "DEL":
		return nil, r.del()
	default:
		return nil, nil
	}
}

func (r *request) add() (any, error) {
	entry := r.ledgerEntry()
	if err := errors.Join(os.MkdirAll(filepath.Dir(entry), 0o755), os.WriteFile(entry, []byte(r.Env["CNI_CONTAINERID"]), 0o644)); err != nil {
		return nil, err
	}
	switch {
	case r.script.Delegate != nil:
		plugin, conf, err := r.delegate()
		if err != nil {
			return nil, err
		}
		return invoke.DelegateAdd(context.Background(), plugin, conf, nil)
	case r.conf.PrevResult != nil:
		return r.conf.PrevResult, nil
	default:
		return r.madeUpResult()
	}
}

func (r *request) madeUpResult() (types.Result, error) {
	gateway := net.IPv4(10, 77, 0, 1)
	result := &types100.Result{
		CNIVersion: types100.ImplementedSpecVersion,
		Interfaces: []*types100.Interface{{Name: r.Env["CNI_IFNAME"], Sandbox: r.Env["CNI_NETNS"], Mac: "02:00:00:00:00:01"}},
		IPs: []*types100.IPConfig{{
			Interface: types100.Int(0), Gateway: gateway,
			Address: net.IPNet{IP: net.ParseIP(fake.Address), Mask: net.CIDRMask(24, 32)},
		}},
		Routes: []*types.Route{{Dst: net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)}, GW: gateway}},
		DNS:    types.DNS{Nameservers: []string{"10.77.0.53"}},
	}
	return result.GetAsVersion(r.conf.CNIVersion)
}

func (r *request) del() error {
	if r.script.Delegate != nil {
		plugin, conf, err := r.delegate()
		if err != nil {
			return err
		}
		if err := invoke.DelegateDel(context.Background(), plugin, conf, nil); err != nil {
			return err
		}
	}
	if err := os.Remove(r.ledgerEntry()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (r *request) delegate() (plugin string, conf []byte, err error) {
	var fields map[string]any
	if err := json.Unmarshal(r.script.Delegate, &fields); err != nil {
		return "", nil, err
	}
	fields["name"], fields["cniVersion"] = r.conf.Name, r.conf.CNIVersion
	plugin, _ = fields["type"].(string)
	conf, err = json.Marshal(fields)
	return plugin, conf, err
}

func (r *request) ledgerEntry() string {
	key := r.Env["CNI_CONTAINERID"]
	if r.script.KeyByPodName {
		for arg := range strings.SplitSeq(r.Env["CNI_ARGS"], ";") {
			if name, ok := strings.CutPrefix(arg, "K8S_POD_NAME="); ok {
				key = name
			}
		}
	}
	return filepath.Join(fake.LedgerDir(r.Plugin), key)
}
