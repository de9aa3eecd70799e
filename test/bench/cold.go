package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/test/link"
)

// farRoundTrip is that of an API server in another data centre.
const farRoundTrip = 20 * time.Millisecond

// coldVolumes returns rounds of volumes, one for each count of sources. No two share a Secret.
func coldVolumes(rounds int, counts []int) workload {
	w := workload{pods: rounds * len(counts), file: "0/" + changingKey}
	sources := make([]strings.Builder, w.pods)
	for pod := range sources {
		for i := range counts[pod%len(counts)] {
			fmt.Fprintf(&sources[pod], "- secret: {name: %s, directory: '%d'}\n", secretName(w.secrets), i)
			w.secrets++
		}
	}
	w.attributes = func(pod int) map[string]string { return map[string]string{"sources": sources[pod].String()} }
	return w
}

// publishCold publishes coldVolumes in turn, and returns the times for each count of sources.
func (s *session) publishCold(ctx context.Context, counts []int, pause time.Duration, gets *samples) ([]samples, error) {
	took := make([]samples, len(counts))
	for i, v := range s.volumes {
		if err := inOrder(
			func() error { return s.get(ctx, gets, 3) },
			func() error { return took[i%len(counts)].time(func() error { return s.publish(ctx, v) }) },
			// The watches open after the answer, and would be charged to the next volume.
			func() error { return sleep(ctx, time.Duration(1+counts[i%len(counts)]/8)*pause) },
		); err != nil {
			return nil, err
		}
	}
	return took, s.verify()
}

func (b *bench) cold(ctx context.Context) error {
	counts := []int{1, 8}
	return b.withSession(ctx, asNode(), coldVolumes(b.sized(50), counts), func(s *session) error {
		var gets samples
		took, err := s.publishCold(ctx, counts, settleTime/5, &gets)
		if err == nil {
			b.report.row("Cold publish, 1 source", seconds).set(keymount, took[0].median()).set(apiGet, gets.median())
			b.report.row("Cold publish, 8 sources", seconds, atMost(3, baseline)).
				set(keymount, took[1].median()).set(apiGet, gets.median()).set(baseline, took[0].median())
		}
		return err
	})
}

// far delays only the driver's traffic. An update is thus timed from a write beside the API server.
func (b *bench) far(ctx context.Context) error {
	server, err := url.Parse(b.Config.Host)
	if err != nil {
		return err
	}
	// The server's certificate is for its address, on any port.
	relay, err := link.Start(net.JoinHostPort(server.Hostname(), "0"), net.JoinHostPort(server.Hostname(), "443"))
	if err != nil {
		return err
	}
	defer relay.Close()
	relay.Shape(farRoundTrip, 0)

	counts := []int{1, 8, spec.MaxObjects}
	w := coldVolumes(b.sized(7), counts)
	w.server = "https://" + relay.Addr().String()
	record := func(who, name string, took samples, roundTrips float64) {
		// Another round trip, or half of one for an update, would at least double the floor.
		r := b.report.row(fmt.Sprintf("%s round trip: %s", farRoundTrip, name), seconds, atMost(1.9, floor))
		if r.set(who, took.median()).set(floor, roundTrips*farRoundTrip.Seconds()); who == keymount {
			r.Note = "at most " + seconds.format(took.quantile(1))
		}
	}
	for _, p := range b.variants() {
		err := b.withSession(ctx, p, w, func(s *session) error {
			took, err := s.publishCold(ctx, counts, settleTime, new(samples))
			if err != nil {
				return err
			}
			for i, n := range counts {
				record(p.Name, fmt.Sprintf("cold publish, %d sources", n), took[i], 1)
			}
			var update samples
			if err := b.repeat(func() error {
				return errors.Join(s.update(ctx, &update, 0, dirs(s.volumes[:1])), sleep(ctx, settleTime))
			}); err != nil {
				return err
			}
			record(p.Name, "update", update, 0.5)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
