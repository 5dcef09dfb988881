// Command trivial is the least that a CNI plugin can be.
package main

import (
	"bytes"
	"io"
	"os"
)

func main() {
	conf, _ := io.ReadAll(os.Stdin)
	switch {
	case os.Getenv("CNI_COMMAND") != "ADD":
	case bytes.Contains(conf, []byte(`"0.4.0"`)): // The newest that flannel speaks.
		_, _ = os.Stdout.WriteString(`{"cniVersion":"0.4.0","ips":[{"version":"4","address":"10.9.0.2/24"}]}`)
	default:
		_, _ = os.Stdout.WriteString(`{"cniVersion":"1.0.0","ips":[{"address":"10.9.0.2/24"}]}`)
	}
}
