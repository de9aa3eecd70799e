version: "2"

run:
  build-tags: [e2e]
  allow-serial-runners: true

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - dupl
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocognit
    - gocritic
    - intrange
    - makezero
    - misspell
    - modernize
    - nilerr
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - testifylint
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  exclusions:
    presets: [std-error-handling]
  settings:
    gocognit:
      min-complexity: 30
    misspell:
      ignore-rules: [misspelt]
    nolintlint:
      require-explanation: true
      require-specific: true
    testifylint:
      # Whether a test can go on after a failed check is its author's call, and
      # counters are whole numbers held in floats.
      disable: [require-error, float-compare]
    depguard:
      # Imports run one way, and the daemon stays small.
      rules:
        product:
          files: ["**/cmd/**", "**/pkg/**", "!$test"]
          deny:
            - {pkg: github.com/keymount/keymount/test, desc: test code stays out of the product}
            - {pkg: github.com/stretchr/testify, desc: test code stays out of the product}
        daemon:
          files:
            - "**/cmd/keymount-driver/*.go"
            - "**/pkg/{driver,volume,record,source,kube,budget,metrics,atomicdir,tmpfs,render,spec,template,fault,tree,status}/*.go"
            - "!$test"
          deny:
            - {pkg: k8s.io/client-go/kubernetes, desc: the clientset and its scheme double the daemon's memory}
            - {pkg: k8s.io/client-go/informers, desc: it brings in the whole clientset}
            - {pkg: github.com/spf13/cobra, desc: only the command line uses it}
        pure:
          files: ["**/pkg/{render,spec,template,fault,tree,status}/*.go", "!$test"]
          deny:
            - {pkg: k8s.io/client-go, desc: pure packages do no I/O}
            - {pkg: google.golang.org/grpc, desc: pure packages do no I/O}
            - {pkg: golang.org/x/sys, desc: pure packages build on every platform}
            - {pkg: net/http, desc: pure packages do no I/O}
            - {pkg: os, desc: pure packages do no I/O}
        base:
          list-mode: lax
          files: ["**/pkg/{fault,tree,status}/*.go", "!$test"]
          deny: [{pkg: github.com/keymount/keymount/pkg/, desc: imports run one way}]
          allow:
            - github.com/keymount/keymount/pkg/fault
        parsers:
          list-mode: lax
          files: ["**/pkg/{spec,template}/*.go", "!$test"]
          deny: [{pkg: github.com/keymount/keymount/pkg/, desc: imports run one way}]
          allow:
            - github.com/keymount/keymount/pkg/fault
            - github.com/keymount/keymount/pkg/template
            - github.com/keymount/keymount/pkg/tree
        render:
          list-mode: lax
          files: ["**/pkg/render/*.go", "!$test"]
          deny: [{pkg: github.com/keymount/keymount/pkg/, desc: imports run one way}]
          allow:
            - github.com/keymount/keymount/pkg/fault
            - github.com/keymount/keymount/pkg/spec
            - github.com/keymount/keymount/pkg/template
            - github.com/keymount/keymount/pkg/tree
        system:
          list-mode: lax
          files: ["**/pkg/{atomicdir,tmpfs,record,budget,metrics}/*.go", "!$test"]
          deny: [{pkg: github.com/keymount/keymount/pkg/, desc: imports run one way}]
          allow:
            - github.com/keymount/keymount/pkg/budget
            - github.com/keymount/keymount/pkg/status
            - github.com/keymount/keymount/pkg/tmpfs
            - github.com/keymount/keymount/pkg/fault
            - github.com/keymount/keymount/pkg/tree
        api:
          list-mode: lax
          files: ["**/pkg/{kube,source}/*.go", "!$test"]
          deny: [{pkg: github.com/keymount/keymount/pkg/, desc: imports run one way}]
          allow:
            - github.com/keymount/keymount/pkg/budget
            - github.com/keymount/keymount/pkg/fault
            - github.com/keymount/keymount/pkg/kube
            - github.com/keymount/keymount/pkg/metrics
            - github.com/keymount/keymount/pkg/render
            - github.com/keymount/keymount/pkg/spec
        volume:
          list-mode: lax
          files: ["**/pkg/volume/*.go", "!$test"]
          deny:
            - {pkg: github.com/keymount/keymount/pkg/, desc: imports run one way}
            - {pkg: github.com/container-storage-interface/spec, desc: CSI types stay in pkg/driver}
            - {pkg: google.golang.org/grpc, desc: gRPC stays in pkg/driver}
          allow:
            - github.com/keymount/keymount/pkg/atomicdir
            - github.com/keymount/keymount/pkg/budget
            - github.com/keymount/keymount/pkg/fault
            - github.com/keymount/keymount/pkg/kube
            - github.com/keymount/keymount/pkg/metrics
            - github.com/keymount/keymount/pkg/record
            - github.com/keymount/keymount/pkg/render
            - github.com/keymount/keymount/pkg/source
            - github.com/keymount/keymount/pkg/spec
            - github.com/keymount/keymount/pkg/status
            - github.com/keymount/keymount/pkg/tmpfs
            - github.com/keymount/keymount/pkg/tree
        driver:
          list-mode: lax
          files: ["**/pkg/driver/*.go", "!$test"]
          deny: [{pkg: github.com/keymount/keymount/pkg/, desc: imports run one way}]
          allow:
            - github.com/keymount/keymount/pkg/fault
            - github.com/keymount/keymount/pkg/metrics
            - github.com/keymount/keymount/pkg/source
            - github.com/keymount/keymount/pkg/volume
        inputs:
          list-mode: lax
          files: ["**/pkg/{manifest,inspect,fleet,export}/*.go", "!$test"]
          deny: [{pkg: github.com/keymount/keymount/pkg/, desc: imports run one way}]
          allow:
            - github.com/keymount/keymount/pkg/fault
            - github.com/keymount/keymount/pkg/manifest
            - github.com/keymount/keymount/pkg/render
            - github.com/keymount/keymount/pkg/spec
            - github.com/keymount/keymount/pkg/status
            - github.com/keymount/keymount/pkg/tree
        commands:
          list-mode: lax
          files: ["**/pkg/{grant,migrate,rotation}/*.go", "!$test"]
          deny: [{pkg: github.com/keymount/keymount/pkg/, desc: imports run one way}]
          allow:
            - github.com/keymount/keymount/pkg/fleet
            - github.com/keymount/keymount/pkg/inspect
            - github.com/keymount/keymount/pkg/manifest
            - github.com/keymount/keymount/pkg/render
            - github.com/keymount/keymount/pkg/spec
            - github.com/keymount/keymount/pkg/status
        cli:
          list-mode: lax
          files: ["**/pkg/cli/*.go", "!$test"]
          deny: [{pkg: github.com/keymount/keymount/pkg/, desc: imports run one way}]
          allow:
            - github.com/keymount/keymount/pkg/export
            - github.com/keymount/keymount/pkg/fleet
            - github.com/keymount/keymount/pkg/grant
            - github.com/keymount/keymount/pkg/inspect
            - github.com/keymount/keymount/pkg/manifest
            - github.com/keymount/keymount/pkg/migrate
            - github.com/keymount/keymount/pkg/rotation
            - github.com/keymount/keymount/pkg/spec
            - github.com/keymount/keymount/pkg/status
            - github.com/keymount/keymount/pkg/tree
