package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/keymount/keymount/test/cluster"
)

// fullNode is kubelet's default limit of pods.
const fullNode = 110

// comparison is the core scenarios' session with one driver.
type comparison struct {
	*session
	// floors is set only for Keymount as the node.
	floors *floors
}

// compare runs the selected core scenarios against one driver.
func (b *bench) compare(ctx context.Context, p peer) error {
	return b.withSession(ctx, p, workload{pods: b.sized(fullNode)}, func(s *session) (err error) {
		c := comparison{session: s}
		if p.Name == keymount {
			if c.floors, err = s.measureFloors(ctx); err != nil {
				return err
			}
		}
		// Like kubelet, retry: a peer may not have seen its manifests yet.
		if err := cluster.Until(ctx, func() error { return s.publish(ctx, s.volumes[0]) }); err != nil {
			return err
		}
		stages := map[string]func(context.Context) error{"publish": c.oneAtATime, "burst": c.burst, "update": c.fanOut, "idle": c.atRest}
		for _, scenario := range scenarios() {
			if stage := stages[scenario.name]; stage != nil && b.wants(scenario) {
				if err := stage(ctx); err != nil {
					return fmt.Errorf("%s: %w", scenario.name, err)
				}
			}
		}
		// A peer that runs on would keep its volumes.
		return s.empty(ctx, s.volumes)
	})
}

// timing is a measurement, with the GETs that were timed in between and the driver's CPU time.
type timing struct{ took, gets, cpu samples }

// record reports a timing, with the floor as the sum of its parts.
func (c comparison) record(name string, t timing, parts func(*floors) []samples, targets ...target) {
	r := c.report.row(name, seconds, noWorse(targets...)...).pass(c.peer.Name, t.took.median())
	if c.floors == nil {
		return
	}
	r.charted = true
	var sum float64
	for _, part := range parts(c.floors) {
		sum += part.median()
	}
	r.pass(apiGet, t.gets.median()).pass(floor, sum)
	r.Note = fmt.Sprintf("p90 %s, CPU %s, n=%d", seconds.format(t.took.quantile(0.9)), seconds.format(t.cpu.mean()), len(t.took))
}

// inTurn times a call for each volume, with a GET before each.
func (c comparison) inTurn(ctx context.Context, t *timing, volumes []*volume, call func(context.Context, *volume) error) error {
	err := c.spend(&t.cpu, func() (err error) {
		for i := 0; i < len(volumes) && err == nil; i++ {
			err = inOrder(
				func() error { return c.get(ctx, &t.gets, 1) },
				func() error { return t.took.time(func() error { return call(ctx, volumes[i]) }) },
			)
		}
		return err
	})
	t.cpu[len(t.cpu)-1] /= float64(len(volumes))
	if err != nil {
		return err
	}
	return c.verify()
}

// once times f, between GETs. The driver's CPU time includes what it does afterwards.
func (c comparison) once(ctx context.Context, t *timing, f func() error) error {
	return inOrder(
		func() error { return c.get(ctx, &t.gets, 20) },
		func() error {
			return c.spend(&t.cpu, func() error { return inOrder(f, func() error { return sleep(ctx, settleTime) }) })
		},
		c.verify,
	)
}

// count returns Keymount's requests, other than watches, and its writes during f. A peer has no such counters.
func (s *session) count(ctx context.Context, f func() error) (requests, writes float64, err error) {
	if !s.peer.ours {
		return 0, 0, f()
	}
	rise, err := increase(ctx, driverMetrics, f)
	const total = "keymount_api_requests_total"
	return rise.Sum(total) - rise.Sum(total, `verb="watch"`), rise.Sum("keymount_writes_total"), err
}

// oneAtATime leaves the first volume published throughout, which makes the others warm.
func (c comparison) oneAtATime(ctx context.Context) error {
	var publish, republish, unpublish timing
	var requests, writes float64
	others := c.volumes[1:]
	err := c.repeat(func() error {
		return inOrder(
			func() error { return c.inTurn(ctx, &publish, others, c.publish) },
			func() error { return sleep(ctx, settleTime) },
			func() error {
				asked, written, err := c.count(ctx, func() error { return c.inTurn(ctx, &republish, others, c.publish) })
				requests, writes = requests+asked, writes+written
				return err
			},
			func() error { return c.inTurn(ctx, &unpublish, others, c.unpublish) },
		)
	})
	if err != nil {
		return err
	}
	c.record("Warm publish", publish, func(f *floors) []samples { return []samples{f.call, f.get, f.publish} },
		atMost(2.8, apiGet), faster(2.5, bestPeer))
	c.record("Unpublish", unpublish, func(f *floors) []samples { return []samples{f.call, f.unpublish} },
		atMost(0.6, apiGet), faster(3, bestPeer))
	c.record("Unchanged republish", republish, func(f *floors) []samples { return []samples{f.call} })
	if c.peer.ours {
		c.report.row("Unchanged republish: API requests", number, limit(0)).pass(c.peer.Name, requests)
		c.report.row("Unchanged republish: writes", number, limit(0)).pass(c.peer.Name, writes)
	}
	return nil
}

// burst starts from an empty node.
func (c comparison) burst(ctx context.Context) error {
	var t timing
	err := c.repeat(func() error {
		return inOrder(
			func() error { return c.empty(ctx, c.volumes) },
			func() error {
				return c.once(ctx, &t, func() error { return t.took.time(func() error { return c.fill(ctx, c.volumes) }) })
			},
		)
	})
	if err == nil {
		c.record(fmt.Sprintf("%d publishes, %d at a time", len(c.volumes), concurrency), t,
			func(f *floors) []samples { return []samples{f.call, f.get, f.burst} }, atMost(30, apiGet), faster(15, bestPeer))
	}
	return err
}

func fanOutRow(volumes int) string { return fmt.Sprintf("Update, until all %d show it", volumes) }

func (c comparison) fanOut(ctx context.Context) error {
	if c.peer.Static {
		return nil
	}
	if err := c.fill(ctx, c.volumes); err != nil {
		return err
	}
	var t timing
	err := c.repeat(func() error {
		return c.once(ctx, &t, func() error { return c.update(ctx, &t.took, 0, dirs(c.volumes)) })
	})
	if err == nil {
		c.record(fanOutRow(len(c.volumes)), t, func(f *floors) []samples { return []samples{f.put, f.swapping} },
			atMost(1.25, floor), faster(20, bestPeer))
	}
	return err
}

// atRest measures the driver as the scenarios before it have left it.
func (c comparison) atRest(ctx context.Context) error {
	if err := inOrder(func() error { return c.fill(ctx, c.volumes) }, func() error { return sleep(ctx, c.idle) }); err != nil {
		return err
	}
	var cpu samples
	requests, _, err := c.count(ctx, func() error { return c.spend(&cpu, func() error { return sleep(ctx, c.idle) }) })
	if err != nil {
		return err
	}
	resident, peak, err := c.memory()
	anonymous, anonymousErr := c.anonymous()
	if err := errors.Join(err, anonymousErr); err != nil {
		return err
	}
	memory := c.report.row("Resident memory", size, noWorse(limit(22<<20), faster(2, bestPeer))...).pass(c.peer.Name, resident)
	c.report.row("Resident memory, without the program's file", size).pass(c.peer.Name, anonymous)
	c.report.row("Idle: millicores", number, limit(1)).pass(c.peer.Name, 1000*cpu[0]/c.idle.Seconds())
	if c.floors != nil {
		memory.Note = "peak " + size.format(peak)
		c.report.row("Idle: API requests, other than watches", number, limit(0)).pass(keymount, requests).Note = "in " + c.idle.String()
	}
	return nil
}
