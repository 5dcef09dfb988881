// Command backstop is the Backstop CNI plugin.
//
// The runtime need not search for a cgroup's processor limit in a process this short.
//
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0
package main

import (
	"os"

	"github.com/cni-backstop/backstop/pkg/shim"
)

func main() {
	os.Exit(shim.Run(shim.Process{Name: os.Args[0], Env: os.Environ(), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}))
}
