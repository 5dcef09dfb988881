// Package node shows and tends the state that the Backstop plugin keeps on a node.
package node

import (
	"fmt"
	"os"
	"strings"

	"github.com/cni-backstop/backstop/pkg/internal/cni/chain"
	"github.com/cni-backstop/backstop/pkg/internal/cni/conflist"
	"github.com/cni-backstop/backstop/pkg/internal/noun/settings"
)

// Node is one of Backstop's networks on this machine, with its state folder.
// Each method reads the state afresh, starts no goroutine, and may be called
// while the plugin runs.
type Node struct {
	config  *settings.Settings
	binDirs []string
}

// Open reads the conflist that holds Backstop's entry. binDirs are the runtime's
// plugin folders. An empty path means the default settings. Open changes nothing.
func Open(conflistPath string, binDirs []string) (*Node, error) {
	if conflistPath == "" {
		return &Node{config: settings.Default(), binDirs: binDirs}, nil
	}
	list, err := conflist.Load(conflistPath)
	if err != nil {
		return nil, err
	}
	c, err := settings.FromList(list)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", conflistPath, err)
	}
	return &Node{config: c, binDirs: binDirs}, nil
}

// WithStateDir returns the node with its state in dir, whatever the conflist says.
func (n *Node) WithStateDir(dir string) *Node {
	c := *n.config
	c.StateDir = dir
	return &Node{config: &c, binDirs: n.binDirs}
}

// call has no stderr for the plugins: it can hold a whole conf.
func (n *Node) call() chain.Call {
	return chain.Call{Env: os.Environ(), Path: strings.Join(n.binDirs, ":")}.WithDirs(n.config.BinDirs...)
}
