// Command bench times Keymount beside its floors, kubelet's own volume and any
// other CSI driver, all in one run. It runs inside the cluster of test/node.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"text/tabwriter"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keymount/keymount/test/cluster"
)

// bench is one run.
type bench struct {
	*cluster.Cluster
	options
	report report
	// dir holds the run's programs and mounts.
	dir string
}

type options struct {
	driver, earlier, cli, peers, json, svg string
	rounds, passes, pods                   int
	scale                                  float64
	idle                                   time.Duration
	selected                               []string
}

type scenario struct {
	group, name, about string
	run                func(*bench, context.Context) error
}

func scenarios() []scenario {
	// The core scenarios share one session for each driver, so compare runs them.
	all := []scenario{
		{"core", "publish", "warm publish, unchanged republish and unpublish, one at a time", nil},
		{"core", "burst", "a node's publishes, 16 at a time", nil},
		{"core", "update", "one update, until a node's volumes all show it", nil},
		{"core", "idle", "memory, CPU and requests of a full node at rest", nil},
		{"wide", "cold", "first publish with 1 and with 8 sources", (*bench).cold},
		{"wide", "far", "first publish and update with the API server 20 ms away", (*bench).far},
		{"wide", "accounts", "one update to a node's volumes, with one ServiceAccount and with one each", (*bench).manyAccounts},
		{"wide", "objects", "memory for each distinct Secret", (*bench).objectMemory},
		{"wide", "status", "renders caused by pods' status changes", (*bench).statusChanges},
		{"wide", "churn", "100 updates a second to one Secret while other pods start", (*bench).churn},
	}
	for _, in := range inputs() {
		all = append(all, scenario{"wide", in.name, fmt.Sprintf(in.title, in.size) + ", and a tenth of that", in.run})
	}
	return append(all,
		scenario{"offline", "template", "templates of 1,000 and 10,000 placeholders", (*bench).templates},
		scenario{"offline", "cli", "render, rbac and migrate on 100 and 1,000 workloads", (*bench).commands},
		scenario{"real", "admission", "what the label adds to creating a pod", (*bench).admission},
		scenario{"real", "ready", "time to Ready of a pod with four volumes, with and without the label", (*bench).ready},
		scenario{"real", "pods", "update delay and API requests, beside kubelet's own volume; status and wait", (*bench).running},
		scenario{"real", "remount", "an update until a node's containers read it through a subPath, beside the whole volume", (*bench).remounts},
		scenario{"real", "reload", "a change until 1 and a node's applications are signalled, beside two kinds of sidecar", (*bench).reloads},
	)
}

func (o *options) wants(s scenario) bool {
	return len(o.selected) == 0 || slices.Contains(o.selected, s.name) || slices.Contains(o.selected, s.group)
}

// sized applies -scale to a count.
func (o *options) sized(n int) int { return max(2, int(float64(n)*o.scale)) }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func usage() {
	fmt.Fprint(os.Stderr, "Usage: bench [flags] [group or scenario...]\n\nOnly the group \"real\" needs kubelet, and it uses the driver's image, not -driver.\n\n")
	table := tabwriter.NewWriter(os.Stderr, 0, 0, 2, ' ', 0)
	for _, s := range scenarios() {
		_, _ = fmt.Fprintf(table, "  %s\t%s\t%s\n", s.group, s.name, s.about)
	}
	_, _ = fmt.Fprintln(table)
	_ = table.Flush()
	flag.PrintDefaults()
}

func parseOptions() (o options, err error) {
	flag.Usage = usage
	flag.StringVar(&o.driver, "driver", "", "keymount-driver `binary` (default: build it as for a release)")
	flag.StringVar(&o.earlier, "earlier", "", "keymount-driver `binary` of an earlier release to compare with, reading by grants")
	flag.StringVar(&o.cli, "cli", "", "keymount `binary` (default: build it as for a release)")
	flag.StringVar(&o.peers, "peers", "", "YAML `file` of other drivers for the core scenarios; test/bench/peer.go lists its fields")
	flag.StringVar(&o.json, "json", "", "write the figures to this `file`")
	flag.StringVar(&o.svg, "svg", "", "draw the core scenarios in this `file`")
	flag.IntVar(&o.rounds, "rounds", 15, "repeats of each measurement; a slow one stops repeating after "+roundsTime.String())
	flag.IntVar(&o.passes, "passes", 1, "times that the drivers take turns at the core scenarios; a figure is the median of the passes")
	flag.IntVar(&o.pods, "pods", 80, "real pods of each kind for ready; a quarter as many run for pods")
	flag.Float64Var(&o.scale, "scale", 1, "factor on every input's size, to try the benchmark out; the targets are for 1")
	flag.DurationVar(&o.idle, "idle", 10*time.Second, "how long a driver rests before its memory is read, and then how long it is watched")
	flag.Parse()
	o.selected = flag.Args()
	for _, name := range o.selected {
		if !slices.ContainsFunc(scenarios(), func(s scenario) bool { return s.name == name || s.group == name }) {
			return o, fmt.Errorf("no group or scenario is called %q: -h lists them, and flags come first", name)
		}
	}
	if o.rounds < 1 || o.passes < 1 || o.pods < 2 || o.scale <= 0 || o.idle <= 0 {
		return o, errors.New("-rounds, -passes, -scale and -idle must be positive, and -pods at least 2")
	}
	return o, nil
}

func run(ctx context.Context) (err error) {
	// This process shares its cores with what it measures, so it seldom collects.
	debug.SetGCPercent(800)
	b := &bench{}
	if b.options, err = parseOptions(); err != nil {
		return err
	}
	peers, err := loadPeers(b.peers)
	if err != nil {
		return err
	}
	if b.Cluster, err = cluster.Connect(ctx); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp(b.Dir, "bench"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unmountAll(b.dir), os.RemoveAll(b.dir)) }()

	// A scenario that fails costs only its own figures.
	var errs []error
	attempt := func(name string, measure func() error) {
		if ctx.Err() != nil {
			return
		}
		start := time.Now()
		if err := measure(); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
		fmt.Fprintf(os.Stderr, "%s took %.1f s\n", name, time.Since(start).Seconds())
	}
	if slices.ContainsFunc(scenarios(), func(s scenario) bool { return s.run == nil && b.wants(s) }) {
		for _, p := range slices.Repeat(append(b.variants(), peers...), b.passes) {
			attempt(p.Name, func() error { return b.compare(ctx, p) })
		}
	}
	for _, s := range scenarios() {
		if s.run != nil && b.wants(s) {
			attempt(s.name, func() error { return s.run(b, ctx) })
		}
	}
	b.report.judge(peers)
	return errors.Join(append(errs, ctx.Err(), b.describeMachine(), b.report.write(os.Stdout, b.json, b.svg))...)
}

// build makes *path a release build of a command, unless a flag has set it.
func (b *bench) build(ctx context.Context, path *string, command string) error {
	if *path != "" {
		return nil
	}
	binary := filepath.Join(b.dir, command)
	_, err := cluster.Run(ctx, "", "env", "CGO_ENABLED=0", "go", "build", "-C", b.Root,
		"-tags", "grpcnotrace", "-trimpath", "-ldflags", "-s -w", "-o", binary, "./cmd/"+command)
	if err == nil {
		*path = binary
	}
	return err
}
