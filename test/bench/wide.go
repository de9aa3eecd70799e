package main

import (
	"context"
	"fmt"
	"strings"
)

// maxGrowth is how much more ten times the input may cost.
const maxGrowth = 12

// input is a workload that is measured at its size, and at a tenth of it.
type input struct {
	name, title string
	size        int
	// recovers adds the time that a new driver takes to bring the volumes up to date.
	recovers bool
	workload func(size int) workload
}

func inputs() []input {
	const composed = `
- file:
    path: values.yaml
    template: "db:\n  user: ${key0}\n  password: ${key1}\n  url: postgres://${key2|url}@db/${key3|url}\n"
    envFrom: [{secretRef: {name: secret-0}}]`
	return append([]input{
		{"volumes", "%d volumes", 1100, true, func(n int) workload { return workload{pods: n} }},
		{"secrets", "%d distinct Secrets", 1000, true, func(n int) workload { return workload{pods: n, secrets: n} }},
		{"grants", "%d ServiceAccounts, by grants", fullNode, true, func(n int) workload { return workload{pods: n, accounts: n} }},
		{"large", "%d KiB in 10 volumes", 1024, false, func(n int) workload { return workload{pods: 10, data: keys(4, n<<10/4)} }},
		{"keys", "%d keys, one changing", 10_000, false, func(n int) workload { return workload{pods: 1, data: keys(n, 16)} }},
		{"deep", "100 paths of depth %d in 10 volumes", 30, false, deepPaths},
		{"composed", "%d composed files", fullNode, false, func(n int) workload {
			return workload{pods: n, file: "values.yaml", attributes: always("sources", composed)}
		}},
		{"subpath", "%d subPath files", fullNode, false, func(n int) workload { return workload{pods: n, subPath: changingKey} }},
		{"plain", "%d plain volumes", fullNode, false, func(n int) workload {
			return workload{pods: n, attributes: always("secretName", secretName(0), "layout", "plain")}
		}},
	}, contents()...)
}

// always gives every pod the same attributes, listed as name, value.
func always(pairs ...string) func(int) map[string]string {
	attributes := map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		attributes[pairs[i]] = pairs[i+1]
	}
	return func(int) map[string]string { return attributes }
}

// deepPaths gives each file directories of its own.
func deepPaths(depth int) workload {
	path := func(i int) string { return strings.Repeat(fmt.Sprintf("d%d/", i), depth-1) + fmt.Sprint("key", i) }
	var items strings.Builder
	for i := range 100 {
		fmt.Fprintf(&items, "- {key: key%d, path: %s}\n", i, path(i))
	}
	return workload{pods: 10, data: keys(100, 16), file: path(0), attributes: always("secretName", secretName(0), "items", items.String())}
}

func (in input) run(b *bench, ctx context.Context) error { //nolint:revive // It has the shape of a method of bench.
	n := b.sized(in.size)
	title := fmt.Sprintf(in.title, n)
	return tenfold(n, func(who string, n int) error {
		w, p := in.workload(n), asNode()
		p.grants = w.accounts > 1 // The node is one identity, however many accounts there are.
		return b.withSession(ctx, p, w, func(s *session) error { return in.measure(ctx, s, title, who) })
	})
}

// tenfold measures the baseline at a tenth of n, and then n.
func tenfold(n int, measure func(who string, n int) error) error {
	if err := measure(baseline, max(n/10, 1)); err != nil {
		return err
	}
	return measure(keymount, n)
}

// growth returns a row whose figure may be maxGrowth times its baseline.
func (r *report) growth(name string, u unit, targets ...target) *row {
	return r.row(name, u, append(targets, atMost(maxGrowth, baseline))...)
}

func (in input) measure(ctx context.Context, s *session, title, who string) error {
	fresh, _, err := s.memory()
	if err != nil {
		return err
	}
	// An update is to the first Secret.
	var users []string
	for i := 0; i < len(s.volumes); i += s.secrets {
		users = append(users, s.volumes[i].dir)
	}
	var publish, update, notified, recovery samples
	var peak float64
	settle := func() error { return sleep(ctx, settleTime/2) }
	rounds := options{rounds: (s.rounds + 2) / 3}
	err = rounds.repeat(func() error {
		return inOrder(
			func() error { return s.empty(ctx, s.volumes) },
			func() error { return s.notified(ctx, &notified) },
			func() error { return publish.time(func() error { return s.fill(ctx, s.volumes) }) },
			s.verify, settle,
			func() error { return s.update(ctx, &update, 0, users) }, settle,
			func() (err error) { _, peak, err = s.memory(); return err },
		)
	})
	if err != nil {
		return err
	}
	writing, err := bareUpdates(rounds, users)
	if err != nil {
		return err
	}
	var targets []target
	if in.name == "deep" {
		targets = append(targets, atMost(1.5, floor))
	}
	s.report.growth(title+": publish", seconds).set(who, publish.median())
	// The floor and the note of the baseline are overwritten.
	s.report.growth(title+": update", seconds, targets...).set(who, update.median()).set(floor, notified.median()+writing.median()).
		Note = fmt.Sprintf("API server %s, system calls %s", seconds.format(notified.median()), seconds.format(writing.median()))
	s.report.growth(title+": peak memory above a fresh driver's", size).set(who, peak-fresh)
	if !in.recovers {
		return nil
	}
	if err := rounds.repeat(func() error { return s.recover(ctx, &recovery) }); err != nil {
		return err
	}
	s.report.growth(title+": recovery", seconds, limit(2)).set(who, recovery.median())
	return nil
}

// bareUpdates times the system calls that give each of the volumes a new generation.
func bareUpdates(rounds options, volumes []string) (took samples, err error) {
	files, err := filesOf(volumes[0])
	if err != nil {
		return nil, err
	}
	bare := bareBeside(volumes, files)
	err = rounds.repeat(func() error {
		return inOrder(
			bare.together(bareVolume.publish),
			func() error { return took.time(bare.together(bareVolume.update)) },
			bare.together(bareVolume.unpublish),
		)
	})
	return took, err
}

// recover kills the driver and changes every Secret. It adds the time from
// starting the next driver until every volume shows the change.
func (s *session) recover(ctx context.Context, took *samples) error {
	s.stop()
	mark := s.nextMark()
	if err := each(s.secrets, concurrency, func(i int) error { return s.change(i, mark).Do(ctx).Error() }); err != nil {
		return err
	}
	return inOrder(
		func() error {
			return untilShown(ctx, took, dirs(s.volumes), s.file, mark, func() error { return s.startDriver(ctx) })
		},
		func() error { return s.awaitDriver(ctx) },
	)
}
