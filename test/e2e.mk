# The containerds to test: "debian" is the installed package, "2" is built from source.
E2E_CONTAINERD ?= debian 2
# More flags for go test, such as -run Kubernetes/2/chart.
E2E_FLAGS ?=

.PHONY: e2e e2e-deps
e2e-deps:
	.ci/e2e-deps $(E2E_CONTAINERD)

e2e: e2e-deps image ## Test on real Kubernetes, Nomad and podman, as root; E2E_CONTAINERD=debian for one containerd
	CGO_ENABLED=0 go test -trimpath -tags e2e -count=1 -v -parallel 5 -timeout 20m ./test/e2e $(E2E_FLAGS) \
		-args -containerd '$(E2E_CONTAINERD)'
