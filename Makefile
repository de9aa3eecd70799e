SHELL := bash
.SHELLFLAGS := -euo pipefail -c

VERSION ?= $(shell sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml)
IMAGE ?= localhost/keymount:$(VERSION)
SOAK ?= 20m
FUZZTIME ?= 20s
PROMTOOL ?= bin/promtool
export VERSION

E2E_IMAGES = bin/listener.tar bin/nginx.tar bin/alertmanager.tar bin/keymount-0.1.0.tar

GO_BUILD = CGO_ENABLED=0 go build -tags grpcnotrace -trimpath -ldflags "-s -w -X main.version=$(VERSION)"

# These are installed from conda-forge when a recipe first uses them.
HELM = "$$(deploy/scripts/conda helm kubernetes-helm=4.2)/helm"
GOLANGCI_LINT = "$$(deploy/scripts/conda golangci-lint golangci-lint=2.12.2)/golangci-lint"
SHELLCHECK = "$$(deploy/scripts/conda shellcheck shellcheck)/shellcheck"

# $(call PLAIN,VERSION) prints the chart as it is installed on that version of Kubernetes.
PLAIN = { echo '\# Generated from deploy/chart by "make generate". Do not edit.'; \
	$(HELM) template keymount deploy/chart --namespace keymount-system --set namespace.create=true --kube-version $(1); }

.PHONY: help build demo test sanity e2e bench soak fuzz lint vulncheck check-chart generate image dist clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build the driver and the command line into bin/
	$(GO_BUILD) -o bin/ ./cmd/...

demo: ## Take a rotation to a running application with the real driver, without a cluster
	@go run ./test/demo

test: ## Run the tests that need only Go on Linux (RACE=1 for the race detector)
	go test $(if $(RACE),-race) -timeout 30m ./...

sanity: ## Run the stock csi-sanity binary against the driver and a stand-in controller
	go test -count 1 -v ./test/sanity

e2e: image $(E2E_IMAGES) ## Run real pods on a one-node cluster, as root (RUN=regexp selects, and RUN=. adds a 12-minute test; KEEP=1 keeps the cluster)
	deploy/scripts/debian openssh-client openjdk-17-jdk-headless postgresql
	ln -sf "$$(deploy/scripts/conda nodejs nodejs=24)/node" bin/node
	CGO_ENABLED=0 go build -trimpath -o bin/probe ./test/e2e/probe
	deploy/scripts/image busybox localhost/probe:1 bin/probe.tar bin/probe /usr/bin/ssh-keygen /bin/bash
	test/node/node with bin/image.tar bin/probe.tar $(E2E_IMAGES) -- \
		go test -tags e2e -count 1 -parallel 6 -timeout 45m -v $(if $(RUN),-run '$(value RUN)',-skip TestTokenRenewal) ./test/e2e

bench: image bin/listener.tar ## Run the benchmark on a one-node cluster, as root (BENCH_ARGS=-h lists its options)
	deploy/scripts/debian time
	test/node/node with bin/image.tar bin/listener.tar -- go run ./test/bench $(BENCH_ARGS)

soak: ## Check random operations and faults against a model (SOAK=20m)
	go test ./test/integration -run TestSoak -timeout 0 -v -args -soak=$(SOAK)

fuzz: ## Run every fuzz target (FUZZTIME=20s each)
	grep -rEo --include '*_test.go' '^func Fuzz\w+' cmd pkg | while IFS=': ' read -r file _ target; do \
		go test "./$${file%/*}" -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME); \
	done

lint: ## Run golangci-lint (PACKAGES=./...) and shellcheck
	$(SHELLCHECK) .ci/run deploy/scripts/* test/node/*
	$(GOLANGCI_LINT) run $(PACKAGES)

vulncheck: ## Look up the code that both programs call in Go's vulnerability database, over the network (VULNDB=URL for a mirror)
	go run golang.org/x/vuln/cmd/govulncheck@v1.11.0 $(if $(VULNDB),-db '$(VULNDB)') ./cmd/...

check-chart: $(PROMTOOL) ## Lint the chart, test its alert rules, and check that deploy/plain is current
	$(HELM) lint --strict --quiet deploy/chart
	$(PROMTOOL) check rules deploy/chart/files/alerts.yaml
	$(PROMTOOL) test rules test/alerts/alerts_test.yaml
	$(call PLAIN,1.29.0) | diff -u deploy/plain/keymount.yaml -
	for version in 1.30 1.36; do $(call PLAIN,$$version.0) | diff -u deploy/plain/$$version/keymount.yaml -; done

# $(call unpack,PACKAGE,PATH) takes one file or directory out of a Debian package, because installing that would start a server.
define unpack
	mkdir -p bin
	cd bin && apt-get download -qq -o APT::Sandbox::User="$$(id -un)" $(1)
	dpkg-deb --fsys-tarfile bin/$(1)_*.deb | tar -x --transform 's,^.$(2),$@,S' .$(2)
	rm bin/$(1)_*.deb
endef

bin/promtool:
	$(call unpack,prometheus,/usr/bin/promtool)

bin/nginx:
	$(call unpack,nginx,/usr/sbin/nginx)

bin/alertmanager:
	$(call unpack,prometheus-alertmanager,/usr/bin/prometheus-alertmanager)

bin/alertmanager-root/usr/share/prometheus:
	$(call unpack,prometheus-alertmanager,/usr/share/prometheus)

# Debian's programs, under the names of the images that the examples use.
bin/nginx.tar: bin/nginx
	deploy/scripts/image busybox nginx:1 $@ $<

bin/alertmanager.tar: bin/alertmanager bin/alertmanager-root/usr/share/prometheus
	deploy/scripts/image busybox prom/alertmanager:v0.25.0 $@ $< bin/alertmanager-root

bin/listener.tar: $(wildcard test/listener/*.go test/listener/*/*.go)
	CGO_ENABLED=0 go build -trimpath -o bin/listener ./test/listener
	deploy/scripts/image busybox localhost/listener:1 $@ bin/listener

# The first release, with its chart beside it, for the test of upgrading from it.
bin/keymount-0.1.0.tar:
	source=$$(mktemp -d) && trap 'rm -rf "$$source"' EXIT && \
		git archive bcd5a64 | tar -x -C "$$source" && \
		$(HELM) package "$$source/deploy/chart" --destination bin && \
		VERSION=0.1.0 "$$source/deploy/scripts/image" driver localhost/keymount:0.1.0 $@

generate: ## Write deploy/plain from the chart
	plain=$$($(call PLAIN,1.29.0)) && echo "$$plain" >deploy/plain/keymount.yaml
	for version in 1.30 1.36; do plain=$$($(call PLAIN,$$version.0)); echo "$$plain" >deploy/plain/$$version/keymount.yaml; done

image: ## Build the Dockerfile with buildah into bin/image.tar (IMAGE=name)
	deploy/scripts/image driver $(IMAGE) bin/image.tar

dist: ## Build archives, images, the chart and checksums into dist/ (VERSION=x.y.z)
	rm -rf dist
	for platform in {linux,darwin,windows}_{amd64,arm64}; do \
		name=keymount_$(VERSION)_$$platform; \
		GOOS=$${platform%_*} GOARCH=$${platform#*_} $(GO_BUILD) -o dist/$$name/ ./cmd/keymount; \
		deploy/scripts/archive dist/$$name LICENSE README.md; \
	done
	for arch in amd64 arm64; do \
		deploy/scripts/image driver $(IMAGE) dist/keymount-image_$(VERSION)_linux_$$arch.tar $$arch; \
		gzip --no-name dist/keymount-image_$(VERSION)_linux_$$arch.tar; \
	done
	$(HELM) package deploy/chart --version $(VERSION) --app-version $(VERSION) --destination dist
	cd dist && sha256sum -- * >SHA256SUMS

clean: ## Remove bin/ and dist/
	rm -rf bin dist
