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
        node:
          files: ["**/cmd/keymount-driver/**", "**/pkg/node/**", "!$test"]
          deny:
            - {pkg: github.com/keymount/keymount/pkg/cli, desc: neither program imports the other}
            - {pkg: k8s.io/client-go/kubernetes, desc: the clientset and its scheme double the daemon's memory}
            - {pkg: k8s.io/client-go/informers, desc: it brings in the whole clientset}
            - {pkg: github.com/spf13/cobra, desc: only the command line uses it}
        csi:
          files: ["**/pkg/**", "!**/pkg/node/driver/**", "!$test"]
          deny:
            - {pkg: github.com/container-storage-interface/spec, desc: CSI types stay in pkg/node/driver}
            - {pkg: google.golang.org/grpc, desc: gRPC stays in pkg/node/driver}
        cli:
          files: ["**/cmd/keymount/**", "**/pkg/cli/**", "!$test"]
          deny:
            - {pkg: github.com/keymount/keymount/pkg/node, desc: neither program imports the other}
        pure:
          files: ["**/pkg/{content,fault,status}/**", "!$test"]
          deny:
            - {pkg: github.com/keymount/keymount/pkg/cli, desc: shared packages know neither program}
            - {pkg: github.com/keymount/keymount/pkg/node, desc: shared packages know neither program}
            - {pkg: k8s.io/client-go, desc: pure packages do no I/O}
            - {pkg: golang.org/x/sys, desc: pure packages build on every platform}
            - {pkg: net/http, desc: pure packages do no I/O}
            - {pkg: os, desc: pure packages do no I/O}
