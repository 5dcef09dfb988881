//go:build e2e

package e2e

var clusterScenarios = []scenario{
	{name: "two-nodes", run: twoNodes},
	{name: "chart", run: chartLifecycle, on: containerds},
}
