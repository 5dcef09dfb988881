// Package doctor finds out why a node's pod network is broken, with or without
// Backstop on the node.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cni-backstop/backstop/pkg/install"
)

// Severity says how much a finding matters.
type Severity string

// Error means that pods fail, or that Backstop cannot keep its promises.
// Warning means that they may.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Finding is one fault. Its text may quote pods, confs and plugins verbatim.
type Finding struct {
	// Code is stable across releases.
	Code     string   `json:"code"`
	Severity Severity `json:"severity"`
	Summary  string   `json:"summary"`
	Evidence []string `json:"evidence"`
	Remedy   string   `json:"remedy"`
	// Fixable reports that Fix has a safe repair.
	Fixable bool `json:"fixable"`

	repair func() (done []string, err error)
	// cured says that an install mends it, or has its own word on it.
	cured bool
}

// Repair is one change that Fix made, or its failure to.
type Repair struct {
	Code  string `json:"code"`
	Done  string `json:"done,omitempty"`
	Error string `json:"error,omitempty"`
}

// Report lists errors before warnings, and causes before their symptoms.
type Report struct {
	// Runtime is empty when none was found.
	Runtime   string    `json:"runtime"`
	ConfDir   string    `json:"confDir"`
	BinDirs   []string  `json:"binDirs"`
	Installed bool      `json:"installed"`
	Findings  []Finding `json:"findings"`
	Repairs   []Repair  `json:"repairs"`
	// SettingsFrom says where ConfDir and BinDirs were learnt.
	SettingsFrom string `json:"settingsFrom"`
	Disabled     bool   `json:"disabled,omitempty"`
}

// Failed reports whether there is an error among the findings, or a repair failed.
func (r *Report) Failed() bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Severity == Error }) ||
		slices.ContainsFunc(r.Repairs, func(r Repair) bool { return r.Error != "" })
}

// Examine runs every check, and changes nothing.
func Examine(ctx context.Context, hints install.Hints) (*Report, error) {
	return examine(ctx, hints, false)
}

// Standing returns the findings that an install would leave as they are.
func Standing(ctx context.Context, hints install.Hints) ([]Finding, error) {
	r, err := Examine(ctx, hints)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(r.Findings, func(f Finding) bool { return f.cured }), nil
}

func examine(ctx context.Context, hints install.Hints, fix bool) (*Report, error) {
	if hints.Root != "" {
		return nil, errors.New("doctor examines a running node, not an image")
	}
	f, err := gather(ctx, hints)
	if err != nil {
		return nil, err
	}
	defer f.close()
	r := &Report{
		Runtime: f.Runtime.Name, ConfDir: f.runtimeDir, BinDirs: f.BinDirs, Installed: f.Installed,
		Findings: []Finding{}, Repairs: []Repair{}, SettingsFrom: f.Runtime.Source(), Disabled: f.Disabled,
	}
	for _, c := range checks {
		r.Findings = append(r.Findings, c.run(f)...)
	}
	slices.SortStableFunc(r.Findings, func(a, b Finding) int { return cmp.Compare(a.Severity, b.Severity) })
	if err := ctx.Err(); err != nil || !fix {
		return r, err
	}
	for _, finding := range r.Findings {
		r.Repairs = append(r.Repairs, finding.fix()...)
	}
	return r, nil
}

// Fix makes the repairs that are provably safe, and reports what is left.
func Fix(ctx context.Context, hints install.Hints) (*Report, error) {
	before, err := examine(ctx, hints, true)
	if err != nil || len(before.Repairs) == 0 {
		return before, err
	}
	// Repairs were made, so they must be reported even after an interrupt.
	after, err := Examine(context.WithoutCancel(ctx), hints)
	if err == nil {
		after.Repairs = before.Repairs
	}
	return after, err
}

func (f Finding) fix() (repairs []Repair) {
	if f.repair == nil {
		return nil
	}
	done, err := f.repair()
	for _, text := range done {
		repairs = append(repairs, Repair{Code: f.Code, Done: text})
	}
	if err != nil {
		repairs = append(repairs, Repair{Code: f.Code, Error: err.Error()})
	}
	return repairs
}

// check is one kind of fault. find fills in the evidence of each instance, and
// whichever other fields differ from the check's own.
type check struct {
	code     string
	severity Severity
	summary  string
	remedy   string
	cured    bool
	find     func(*facts) []Finding
}

func (c check) run(f *facts) []Finding {
	const mostEvidence = 12
	findings := c.find(f)
	for i := range findings {
		found := &findings[i]
		found.Code, found.Summary, found.Fixable = c.code, c.summary, found.repair != nil
		found.cured = found.cured || c.cured
		found.Severity, found.Remedy = cmp.Or(found.Severity, c.severity), cmp.Or(found.Remedy, c.remedy)
		if more := len(found.Evidence) - mostEvidence; more > 1 {
			found.Evidence = append(found.Evidence[:mostEvidence], fmt.Sprintf("and %d more", more))
		}
	}
	return findings
}

// found returns one finding with the evidence, or none without any.
func found(evidence ...string) []Finding {
	if len(evidence) == 0 {
		return nil
	}
	return []Finding{{Evidence: evidence}}
}

func foundf(format string, args ...any) []Finding { return found(fmt.Sprintf(format, args...)) }

// withRemedy sets a remedy that depends on the node.
func withRemedy(findings []Finding, remedy string) []Finding {
	for i := range findings {
		findings[i].Remedy = remedy
	}
	return findings
}

// checks is in the order of the report: causes before symptoms.
var checks = []check{
	runtimeConfigBroken, restartDiffers, networkPodCrashing,
	confElsewhere, confMissing, providerMissing, confEmpty, confBroken, settingsInvalid,
	confStockBridge, confStale, confPlaceholder,
	binaryMissing, binaryUnusable, binaryVersion, loopbackMissing, podProviderGone,
	backstopDisabled, backstopRenamed, backstopNotRead, backstopNotFirst, entriesAppended, capabilityUndeclared,
	multusLoop, maxConfNum, crioShared, templateSuppressed,
	rangeFull, leaseEmpty, leaseOrphaned, bridgeAddress, cacheCorrupt, firewallBlocks,
	runtimeUnreachable, networkNotReady, sandboxStuck,
	providerFailing, podsOnBridge, debtsOld,
	unreadable,
}
