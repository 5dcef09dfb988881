// Command backstop is the Backstop CNI plugin.
package main

import (
	"os"

	"github.com/cni-backstop/backstop/pkg/shim"
)

func main() {
	os.Exit(shim.Run(shim.Process{Name: os.Args[0], Env: os.Environ(), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}))
}
