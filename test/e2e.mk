# The runtimes to test: containerd1.6 is the installed package, and the others are built from source.
E2E_RUNTIMES ?= containerd1.6 containerd2
# More flags for go test, such as -run Kubernetes/crio/chart.
E2E_FLAGS ?=

.PHONY: e2e e2e-deps
e2e-deps:
	.ci/e2e-deps $(E2E_RUNTIMES)

e2e: e2e-deps image ## Test on real Kubernetes, Nomad and podman, as root; E2E_RUNTIMES=crio for one runtime
	CGO_ENABLED=0 go test -trimpath -tags e2e -count=1 -v -parallel 5 -timeout 20m ./test/e2e $(E2E_FLAGS) \
		-args -runtimes '$(E2E_RUNTIMES)'
