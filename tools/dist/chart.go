package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
)

const chartDir = "conf/chart"

var (
	chartVersions = regexp.MustCompile(`(?m)^(version|appVersion):.*$`)
	chartImage    = regexp.MustCompile(`(?m)^(  repository: ).*$`)
)

// writeChart packs the chart itself, because `helm package` records the time
// at which it ran.
func (r release) writeChart(w io.Writer) error {
	files, err := readFiles(chartDir, "backstop", ".")
	if err != nil {
		return err
	}
	for i, f := range files {
		switch f.name {
		case "backstop/Chart.yaml":
			files[i].data = chartVersions.ReplaceAll(f.data, []byte(`$1: "`+r.version+`"`))
		case "backstop/values.yaml":
			files[i].data = chartImage.ReplaceAll(f.data, []byte("${1}"+r.repository))
		}
	}
	return writeTarGz(w, files, r.time)
}

// writeManifest renders the packaged chart with its default values.
func (r release) writeManifest(w io.Writer) error {
	command := strings.Fields(r.helm)
	if len(command) == 0 {
		return errors.New("no Helm command; set HELM")
	}
	chart, err := os.CreateTemp("", "backstop-*.tgz")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(chart.Name()) }()
	if err := errors.Join(r.writeChart(chart), chart.Close()); err != nil {
		return err
	}
	helm := exec.Command(command[0], append(command[1:], "template", "backstop", chart.Name(), "--namespace", "kube-system")...)
	helm.Stdout, helm.Stderr = w, os.Stderr
	if err := helm.Run(); err != nil {
		return fmt.Errorf("%s template: %w", r.helm, err)
	}
	return nil
}
