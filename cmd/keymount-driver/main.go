//go:build linux

// Command keymount-driver is Keymount's CSI node driver.
package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/keymount/keymount/pkg/content/access"
	"github.com/keymount/keymount/pkg/node/answer"
	"github.com/keymount/keymount/pkg/node/budget"
	"github.com/keymount/keymount/pkg/node/container"
	"github.com/keymount/keymount/pkg/node/driver"
	"github.com/keymount/keymount/pkg/node/kube"
	"github.com/keymount/keymount/pkg/node/metrics"
	"github.com/keymount/keymount/pkg/node/record"
	"github.com/keymount/keymount/pkg/node/reload"
	"github.com/keymount/keymount/pkg/node/source"
	"github.com/keymount/keymount/pkg/node/taint"
	"github.com/keymount/keymount/pkg/node/tmpfs"
	"github.com/keymount/keymount/pkg/node/volume"
	"github.com/keymount/keymount/pkg/status"
)

// heapBeyondBudget is for the driver's own needs, and for what it is decoding.
const heapBeyondBudget = 32 << 20

// version is set by the linker.
var version string

func main() {
	// Nothing reads the profile, and its table takes a megabyte.
	runtime.MemProfileRate = 0
	if info, ok := debug.ReadBuildInfo(); ok && version == "" { // As after go install.
		version = info.Main.Version
	}
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT)
	err := run(ctx)
	stop()
	klog.Flush()
	if err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "keymount-driver:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	o, err := parseOptions(os.Args[1:])
	if err != nil {
		return err
	}
	if o.printVersion {
		_, err := fmt.Fprintln(os.Stdout, version)
		return err
	}
	instruments := metrics.New()
	client, err := newClient(o, instruments)
	if err != nil {
		return err
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		// The rest of the container's limit is for the pages of the volumes.
		debug.SetMemoryLimit(o.budget.Value() + heapBeyondBudget)
	}
	go returnIdleMemory(ctx)

	// Nothing is open to others before it gets its mode, and no core dump can
	// put a Secret on disk.
	unix.Umask(0o077)
	if err := unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}); err != nil {
		return fmt.Errorf("disable core dumps: %w", err)
	}
	unlock, err := lockDir(ctx, o.pluginDir())
	if err != nil {
		return err
	}
	defer unlock() //nolint:errcheck // Exiting releases the lock too.

	klog.InfoS("Starting", "version", version, "node", o.node, "nodeAccess", client.HasNodeAccess(), "trustedNamespaces", o.trustedNamespaces)
	volumes, err := startVolumes(ctx, o, client, instruments)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		volumes.Stop(ctx)
	}()
	return serve(ctx, o, client, volumes)
}

func newClient(o *options, instruments *metrics.Metrics) (*kube.Client, error) {
	config, err := o.credentials.Config()
	if err != nil {
		return nil, err
	}
	config.UserAgent = "keymount-driver/" + version
	node, err := o.nodeAccess(config)
	if err != nil {
		return nil, err
	}
	if err := kube.PingIdleConnections(); err != nil {
		return nil, err
	}
	return kube.NewClient(config, node, instruments.APIRequests)
}

// startVolumes returns a manager that has taken over the node's volumes.
func startVolumes(ctx context.Context, o *options, client *kube.Client, instruments *metrics.Metrics) (*volume.Manager, error) {
	mounter, err := tmpfs.NewMounter(o.driverName, o.seLinuxContext)
	if err != nil {
		return nil, fmt.Errorf("--selinux-context: %w", err)
	}
	// No workload may read the records, so they get no container's context.
	records, err := record.Open(filepath.Join(o.pluginDir(), "state"), mounter.WithoutContext())
	if err != nil {
		return nil, err
	}
	containers, err := container.NewFinder()
	if err != nil {
		return nil, err
	}
	memory := budget.New(o.budget.Value())
	pods := source.NewPods(client, memory, o.node, o.driverName)
	events := kube.NewEvents(ctx, client, o.driverName, o.node)
	volumes := volume.NewManager(volume.Config{
		Node:       o.node,
		Access:     access.Rules{NodeAccess: client.HasNodeAccess(), Trusted: o.trustedNamespaces},
		Mounter:    mounter,
		Records:    records,
		Objects:    source.NewCache(client, memory, instruments.Watches),
		Pods:       pods,
		Containers: containers,
		Events:     events,
		Reloads: reload.NewQueue(reload.Config{
			Driver: o.driverName, Follow: reload.Follower(pods), NewCourier: reload.Couriers(containers),
			Event: events.Record, Metrics: instruments,
		}),
		Budget:  memory,
		Metrics: instruments,
	})
	if err := volumes.Recover(ctx, filepath.Join(o.kubeletDir, "pods")); err != nil {
		return nil, err
	}
	volumes.Pods.Observer = answer.NewDesk(ctx, answer.Config{Report: volumes.ReportPod, Send: volumes.Events.Send})
	go volumes.Pods.Run(ctx)
	return volumes, nil
}

func serve(ctx context.Context, o *options, client *kube.Client, volumes *volume.Manager) error {
	d := driver.New(driver.Config{
		Name: o.driverName, Version: version, Node: o.node,
		Socket: o.socket, RegistrationSocket: o.registrationSocket(),
		Volumes: volumes, Metrics: volumes.Metrics,
	})
	stateMounted := func(context.Context) error { return volumes.Records.Check() }
	if err := serveHTTP(ctx, o.httpAddress, map[string]http.Handler{
		"/healthz": probe(d.Healthy, stateMounted),
		"/readyz":  probe(d.Healthy, stateMounted, d.Accepted),
		"/metrics": volumes.Metrics.Handler(volumes.Report, volumes.Budget),
	}); err != nil {
		return fmt.Errorf("--http-address: %w", err)
	}
	if err := serveHTTP(ctx, o.statusAddress, map[string]http.Handler{status.Path: statusHandler(volumes.Report)}); err != nil {
		return fmt.Errorf("--status-address: %w", err)
	}
	if o.startupTaint != "" {
		go taint.Lifter{Client: client, Node: o.node, Key: o.startupTaint}.Run(ctx, d.Registered())
	}
	return d.Run(ctx)
}
