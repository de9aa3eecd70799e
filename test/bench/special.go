package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// cold alternates between volumes of 1 and of 8 sources. No two share a Secret.
func (b *bench) cold(ctx context.Context) error {
	const many = 8
	pairs := b.sized(50)
	w := workload{pods: 2 * pairs, secrets: (1 + many) * pairs, file: "0/" + changingKey, attributes: func(pod int) map[string]string {
		var sources strings.Builder
		for i := range []int{1, many}[pod%2] {
			fmt.Fprintf(&sources, "- secret: {name: %s, directory: '%d'}\n", secretName(pod/2*(1+many)+pod%2+i), i)
		}
		return map[string]string{"sources": sources.String()}
	}}
	return b.withSession(ctx, nil, w, func(s *session) error {
		var gets samples
		var took [2]samples
		for i, v := range s.volumes {
			if err := inOrder(
				func() error { return s.get(ctx, &gets, 3) },
				func() error { return took[i%2].time(func() error { return s.publish(ctx, v) }) },
				// The watches open after the answer, and would be charged to the next volume.
				func() error { return sleep(ctx, settleTime/5) },
			); err != nil {
				return err
			}
		}
		b.report.row("Cold publish, 1 source", seconds).set(keymount, took[0].median()).set(apiGet, gets.median())
		b.report.row("Cold publish, 8 sources", seconds, atMost(3, baseline)).
			set(keymount, took[1].median()).set(apiGet, gets.median()).set(baseline, took[0].median())
		return s.verify()
	})
}

// statusChanges uses volumes that follow their pod's labels.
func (b *bench) statusChanges(ctx context.Context) error {
	const sources = `
- secret: {name: secret-0}
- downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}`
	return b.withSession(ctx, nil, workload{pods: b.sized(fullNode), attributes: always("sources", sources)}, func(s *session) error {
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
	return b.withSession(ctx, nil, w, func(s *session) error {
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
