VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
MODULE  := github.com/cni-backstop/backstop
LDFLAGS := -s -w -X $(MODULE)/pkg/internal/buildinfo.Version=$(VERSION)
GOBUILD := CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags '$(LDFLAGS)'

.PHONY: build
build: ## Build static binaries into bin/
	$(GOBUILD) -o bin/backstop ./plugin
	$(GOBUILD) -o bin/backstopctl ./installer

include $(wildcard test/*.mk tools/*.mk)
