PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin

# sudo resets PATH, so `sudo make` also looks where Go's installer puts it.
GO ?= $(or $(shell command -v go),$(wildcard /usr/local/go/bin/go),$(error Go is not on PATH: install it, or set GO))
SUDO ?= $(if $(filter 0,$(shell id -u)),,sudo)
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
export SUDO

TAGS := seccomp,exclude_graphdriver_btrfs,containers_image_openpgp
BUILD = $(GO) build -trimpath -buildvcs=false
LINT_VERSION := v2.15.0
LINT := .cache/golangci-lint-$(LINT_VERSION)/golangci-lint

# A regular expression that picks tests: make test-integration RUN=Image
RUN ?= .

.PHONY: build run test test-unit test-integration test-vm fuzz conformance lint install clean build-deps
.NOTPARALLEL:

build: build-deps
	CGO_ENABLED=1 $(BUILD) -tags $(TAGS) -ldflags '-X main.version=$(VERSION)' -o bin/loombox ./cmd/loombox
	CGO_ENABLED=0 $(BUILD) -ldflags '-s -w' -o bin/loombox-guest ./cmd/loombox-guest

run: build
	@deploy/deps.sh run $(if $(SANDBOX_IMAGE),,toolbox)
	@deploy/run.sh

test: test-unit test-integration

test-unit: build-deps
	RAPID_SEED=$${RAPID_SEED:-1} RAPID_NOFAILFILE=1 $(GO) test -race -tags $(TAGS) -run '$(value RUN)' ./...

# Compiled as the user, whose PATH and caches have Go; run as root.
test-integration: build
	@deploy/deps.sh toolbox test
	$(GO) test -c -tags integration,$(TAGS) -o .cache/integration.test ./integration
	@cd integration && start=$$(date +%s) && \
	if $(SUDO) ../.cache/integration.test -test.v -test.timeout 30m -test.run '$(value RUN)'; \
	then result='ok  '; else result=FAIL; fi && \
	printf '%s\tloombox/integration\t%ds\n' "$$result" $$(($$(date +%s) - start)) && \
	test "$$result" != FAIL

# The first binary runs inside the machine; the second prepares and boots it.
test-vm: build
	@deploy/deps.sh toolbox vm
	$(GO) test -c -tags integration,vm,$(TAGS) -o .cache/vm-suite.test ./integration
	$(GO) test -c -tags integration,vm,$(TAGS) -o .cache/vm.test ./integration/vm
	cd integration/vm && $(SUDO) env PATH="$$PATH:/usr/sbin:/sbin" LOOMBOX_TEST_BIN=../../bin \
		LOOMBOX_TEST_VM_SUITE=../../.cache/vm-suite.test ../../.cache/vm.test -test.v -test.timeout 30m

fuzz: build-deps
	GO='$(GO)' TAGS='$(TAGS)' .ci/fuzz

conformance: build
	GO='$(GO)' integration/conformance/run.sh

lint: build-deps $(LINT)
	PATH="$$($(GO) env GOROOT)/bin:$$PATH" $(LINT) run --allow-serial-runners --build-tags integration,vm,$(TAGS) ./...

$(LINT):
	GOBIN='$(CURDIR)/$(@D)' $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

# loombox looks for the guest beside its own binary.
install: build
	@dir='$(DESTDIR)$(BINDIR)'; \
	if (umask 022 && mkdir -p "$$dir") 2>/dev/null && test -w "$$dir"; then sudo=; else sudo='$(SUDO)'; fi; \
	$$sudo install -v -D -m 0755 -t "$$dir" bin/loombox bin/loombox-guest

clean:
	rm -rf bin .cache/*.test

build-deps:
	@deploy/deps.sh build
