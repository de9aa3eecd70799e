package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// manyAccounts updates one Secret in a node's volumes, and counts what the driver asks meanwhile.
func (b *bench) manyAccounts(ctx context.Context) error {
	n := b.sized(fullNode)
	title := fmt.Sprintf("%s, with %d ServiceAccounts", fanOutRow(n), n)
	times := b.report.row(title, seconds, atMost(1.1, baseline), target{Of: byGrant, Against: earlier, Bound: 1.1})
	counts := b.report.row("API requests for that update", number, limit(0))
	measure := func(p peer, who string, accounts int) error {
		return b.withSession(ctx, p, workload{pods: n, accounts: accounts}, func(s *session) error {
			if err := inOrder(func() error { return s.fill(ctx, s.volumes) }, func() error { return sleep(ctx, 10*settleTime) }); err != nil {
				return err
			}
			var took samples
			requests, _, err := s.count(ctx, func() error {
				return b.repeat(func() error {
					return errors.Join(s.update(ctx, &took, 0, dirs(s.volumes)), sleep(ctx, settleTime))
				})
			})
			if err == nil {
				times.pass(who, took.median())
				counts.pass(who, requests/float64(len(took)))
			}
			return err
		})
	}
	var errs []error
	for range b.passes {
		errs = append(errs, measure(asNode(), baseline, 1))
		for _, p := range b.variants() {
			errs = append(errs, measure(p, p.Name, n))
		}
	}
	return errors.Join(errs...)
}

// objectMemory sets volumes that have a Secret each against as many that share one.
func (b *bench) objectMemory(ctx context.Context) error {
	n := b.sized(1000)
	for _, p := range b.variants() {
		var resident, peak [2]float64
		for i, secrets := range []int{1, n} {
			err := b.withSession(ctx, p, workload{pods: n, secrets: secrets}, func(s *session) error {
				return inOrder(
					func() error { return s.fill(ctx, s.volumes) },
					func() error { return sleep(ctx, b.idle) },
					func() (err error) { resident[i], peak[i], err = s.memory(); return err },
				)
			})
			if err != nil {
				return err
			}
		}
		b.report.row("Memory for each distinct Secret of 4 KB, at rest", size, limit(30<<10)).set(p.Name, (resident[1]-resident[0])/float64(n-1))
		b.report.row("Memory for each distinct Secret of 4 KB, at the peak", size).set(p.Name, (peak[1]-peak[0])/float64(n-1))
	}
	return nil
}

// statusChanges uses volumes that follow their pod's labels.
func (b *bench) statusChanges(ctx context.Context) error {
	const sources = `
- secret: {name: secret-0}
- downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}`
	return b.withSession(ctx, asNode(), workload{pods: b.sized(fullNode), attributes: always("sources", sources)}, func(s *session) error {
		patch := func(i int, body string, subresource ...string) error {
			_, err := s.CoreV1().Pods(s.namespace).Patch(ctx, s.volumes[i].pod.Name, types.MergePatchType, []byte(body), metav1.PatchOptions{}, subresource...)
			return err
		}
		if err := s.fill(ctx, s.volumes); err != nil {
			return err
		}
		rise, err := increase(ctx, driverMetrics, func() error {
			return inOrder(
				func() error {
					return each(len(s.volumes), concurrency, func(i int) error { return patch(i, `{"status":{"phase":"Running"}}`, "status") })
				},
				// Pods' events come in order, so a last change that shows proves that the others arrived.
				func() error {
					return untilShown(ctx, new(samples), dirs(s.volumes[:1]), "labels", []byte("last"), func() error {
						return patch(0, `{"metadata":{"labels":{"change":"last"}}}`)
					})
				},
				func() error { return sleep(ctx, settleTime) },
			)
		})
		if err != nil {
			return err
		}
		renders := rise.Sum("keymount_renders_total")
		if renders < 1 {
			return errors.New("keymount_renders_total missed the change of a label")
		}
		b.report.row(fmt.Sprintf("Renders for %d status changes", len(s.volumes)), number, limit(0)).set(keymount, renders-1)
		return nil
	})
}

// churn keeps changing the Secret of a node's volumes. The pods that start
// meanwhile alternate between that Secret and a quiet one.
func (b *bench) churn(ctx context.Context) error {
	const rate, starts, window = 100, 100, 3 * time.Second
	running := b.sized(fullNode)
	w := workload{pods: running + starts, secrets: 2, attributes: func(pod int) map[string]string {
		return map[string]string{"secretName": secretName(max(pod-running, 0) % 2)}
	}}
	return b.withSession(ctx, asNode(), w, func(s *session) error {
		title := fmt.Sprintf("%d updates a second to %d volumes: ", rate, running)
		return tenfold(rate, func(who string, rate int) error {
			if err := errors.Join(s.empty(ctx, s.volumes[running:]), s.fill(ctx, s.volumes[:running])); err != nil {
				return err
			}
			var group errgroup.Group
			var publishes [2]samples
			var sending, last samples
			group.Go(func() error {
				for i, v := range s.volumes[running:] {
					if err := errors.Join(sleep(ctx, window/starts*2/3), publishes[i%2].time(func() error { return s.publish(ctx, v) })); err != nil {
						return err
					}
				}
				return nil
			})
			updates := rate * int(window/time.Second)
			err := errors.Join(sending.time(func() error {
				return paced(ctx, updates, time.Second/time.Duration(rate), func(int) error { return s.change(0, s.nextMark()).Do(ctx).Error() })
			}), s.update(ctx, &last, 0, dirs(s.volumes[:running])), group.Wait(), s.verify())
			_, peak, memoryErr := s.memory()
			if err != nil || memoryErr != nil {
				return errors.Join(err, memoryErr)
			}
			for i, name := range []string{"publish of that Secret", "publish of another"} {
				b.report.growth(title+name, seconds).set(who, publishes[i].median()).Note = "p90 " + seconds.format(publishes[i].quantile(0.9))
			}
			b.report.growth(title+"the last one shows", seconds).set(who, last[0]).Note = fmt.Sprintf("%.0f a second were sent", float64(updates)/sending[0])
			b.report.growth(title+"peak memory", size).set(who, peak)
			return nil
		})
	})
}
