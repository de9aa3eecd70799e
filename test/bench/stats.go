package main

import (
	"context"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// roundsTime ends the repeats of a slow measurement.
	roundsTime = 5 * time.Second
	// concurrency is how many calls a starting node has under way.
	concurrency = 16
)

// samples are measurements of one thing; times are in seconds.
type samples []float64

// time adds how long f takes.
func (s *samples) time(f func() error) error {
	start := time.Now()
	err := f()
	*s = append(*s, time.Since(start).Seconds())
	return err
}

func (s samples) quantile(q float64) float64 {
	sorted := slices.Sorted(slices.Values(s))
	at := q * float64(len(s)-1)
	below, above := sorted[int(at)], sorted[int(math.Ceil(at))]
	return below + (above-below)*(at-math.Floor(at))
}

func (s samples) median() float64 { return s.quantile(0.5) }

func (s samples) mean() (mean float64) {
	for _, x := range s {
		mean += x / float64(len(s))
	}
	return mean
}

// relativeError is the mean's standard error, as a share of the mean.
func (s samples) relativeError() float64 {
	mean, n, squares := s.mean(), float64(len(s)), 0.0
	for _, x := range s {
		squares += (x - mean) * (x - mean)
	}
	return math.Sqrt(squares/(n-1)/n) / mean
}

// repeat runs -rounds rounds, or as many as start within roundsTime.
func (o *options) repeat(round func() error) error {
	start := time.Now()
	for range o.rounds {
		if err := round(); err != nil || time.Since(start) > roundsTime {
			return err
		}
	}
	return nil
}

// inOrder stops at the first error.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// each calls f for 0 to n-1, with at most limit calls at a time.
func each(n, limit int, f func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(limit)
	for i := range n {
		group.Go(func() error { return f(i) })
	}
	return group.Wait()
}

// paced starts f for 0 to n-1 at a fixed interval, however long the calls take.
func paced(ctx context.Context, n int, interval time.Duration, f func(i int) error) error {
	start := time.Now()
	return each(n, n, func(i int) error {
		if err := sleep(ctx, time.Until(start.Add(time.Duration(i)*interval))); err != nil {
			return err
		}
		return f(i)
	})
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
