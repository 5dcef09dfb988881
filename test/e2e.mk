# The runtimes to test: containerd1.6 is the installed package, and the others are built from source.
E2E_RUNTIMES ?= containerd1.6 containerd1.7 containerd2 crio
# More flags for go test, such as -run Kubernetes/crio/flannel.
E2E_FLAGS ?=

.PHONY: e2e e2e-deps kops-check
e2e-deps:
	.ci/e2e-deps $(E2E_RUNTIMES) providers

e2e: e2e-deps image ## Test on real runtimes and providers, as root; PROVIDERS=DIR adds Calico, Multus and Weave
	CGO_ENABLED=0 go test -trimpath -tags e2e -count=1 -v -parallel 10 -timeout 60m ./test/e2e $(E2E_FLAGS) \
		-args -runtimes '$(E2E_RUNTIMES)' $(if $(PROVIDERS),-providers '$(abspath $(PROVIDERS))')

# kops needs a newer Go than Backstop does, and takes minutes to compile.
kops-check: ## Check conf/kops with kops's own decoder and validation
	GOTOOLCHAIN=go1.27.3 CGO_ENABLED=0 go -C tools/kops test -trimpath -vet=off -gcflags 'all=-N -l -dwarf=false' -count=1 .
