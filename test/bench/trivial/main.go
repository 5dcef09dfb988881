// Command trivial is the least that a CNI plugin can be.
package main

import (
	"io"
	"os"
)

func main() {
	_, _ = io.Copy(io.Discard, os.Stdin)
	if os.Getenv("CNI_COMMAND") == "ADD" {
		_, _ = os.Stdout.WriteString(`{"cniVersion":"1.0.0","ips":[{"address":"10.9.0.2/24"}]}`)
	}
}
