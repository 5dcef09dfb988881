package main

import (
	"cmp"
	"log/slog"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/cni-backstop/backstop/pkg/agent"
)

func newAgentCommand() *cobra.Command {
	var opts agent.Options
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Keep running: replay debts, hand pods over, and report on the provider",
		Long: `Watch the node's CNI folders. Replay owed DELs, evict pods from the bridge once the
provider is complete, remove the idle bridge, and put back Backstop's own files
when they vanish.

The provider's state is reported in the Node condition CNIProviderReady, in Events
and in Prometheus metrics. With no API server the local work goes on. Stopping
the agent removes nothing, and the plugin works without it.`,
		Example: `  backstopctl agent
  backstopctl agent --kubeconfig /etc/kubernetes/kubelet.conf --node-name worker-1`,
		Args: cobra.NoArgs,
	}
	target := addTargetFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&opts.Listen, "listen", "127.0.0.1:9745", "`ADDRESS` for /metrics and /healthz; empty for none")
	flags.BoolVar(&opts.Handover, "handover", true, "evict pods from the bridge once the provider is complete")
	flags.BoolVar(&opts.Taint, "taint", false, "taint the node NoSchedule while the provider is not complete; a kubelet's credentials may not")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, _, err := net.SplitHostPort(opts.Listen); err != nil && opts.Listen != "" {
			return usagef("--listen takes HOST:PORT: %w", err)
		}
		opts.Target, opts.Log = target(), slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
		return agent.Run(cmd.Context(), opts)
	}
	return cmd
}

// addTargetFlags adds the flags that name the node and the credentials. Call the result once they are parsed.
func addTargetFlags(cmd *cobra.Command) func() agent.Target {
	hints := addLocationFlags(cmd)
	kubeconfig := cmd.Flags().String("kubeconfig", "", "`FILE` of credentials (default: $KUBECONFIG, the pod's, or the kubelet's)")
	nodeName := cmd.Flags().String("node-name", "", "`NAME` of this Node (default: $NODE_NAME, or the host name)")
	return func() agent.Target {
		return agent.Target{
			Hints: *hints, InContainer: isOnHost(cmd),
			Kubeconfig: cmp.Or(*kubeconfig, os.Getenv("KUBECONFIG")),
			NodeName:   cmp.Or(*nodeName, os.Getenv("NODE_NAME")),
		}
	}
}
