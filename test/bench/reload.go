package main

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/test/cluster"
	"github.com/keymount/keymount/test/harness"
	"github.com/keymount/keymount/test/listener/told"
)

const (
	// watcher is a sidecar that watches the API server. The one that polls kubelet's volume counts as kubelet.
	watcher       = "a watching sidecar"
	listenerImage = "localhost/listener:1"
	// quiet keeps questions to the pods out of the time measured, and is longer than the driver's pause between reloads.
	quiet = 500 * time.Millisecond
)

// reloads times a change to a Secret until applications get their signal. Only one kind of pod runs at a time.
func (b *bench) reloads(ctx context.Context) error {
	n := b.sized(fullNode)
	against := []target{faster(2000, kubelet), faster(2, watcher)}
	one := b.report.row("Real pods: update until 1 is signalled", seconds, append(slices.Clone(against), limit(0.015))...)
	all := b.report.row(fmt.Sprintf("Real pods: update until %d are signalled", n), seconds, append(against, limit(0.040))...)
	for _, kind := range []string{keymount, watcher, kubelet} {
		err := b.withRealPods(ctx, workload{}, func(t *tenant) error {
			l := &listeners{tenant: t, kind: kind}
			if kind == kubelet {
				return l.measureOnce(ctx, n, one, all)
			}
			return inOrder(func() error { return l.measure(ctx, 1, one) }, func() error { return l.measure(ctx, n, all) })
		})
		if err != nil {
			return fmt.Errorf("%s: %w", kind, err)
		}
	}
	for _, r := range []*row{one, all} {
		r.Note = watcher + " takes " + seconds.format(r.Figures[watcher])
	}
	return nil
}

// listeners are pods of one kind, which all use the tenant's Secret.
type listeners struct {
	*tenant
	kind string
	ips  []string
}

func (l *listeners) measure(ctx context.Context, pods int, r *row) error {
	if err := l.grow(ctx, pods); err != nil {
		return err
	}
	var took samples
	for range l.rounds {
		delays, err := l.rotate(ctx)
		if err != nil {
			return err
		}
		took = append(took, slices.Max(delays))
	}
	r.set(l.kind, took.median())
	return nil
}

// measureOnce is for delays of a minute, which depend on when each pod was last synced.
func (l *listeners) measureOnce(ctx context.Context, pods int, one, all *row) error {
	if err := inOrder(func() error { return l.grow(ctx, pods) }, func() error { return sleep(ctx, syncPeriod) }); err != nil {
		return err
	}
	delays, err := l.rotate(ctx)
	if err == nil {
		one.set(l.kind, delays.median())
		all.set(l.kind, slices.Max(delays))
	}
	return err
}

func (l *listeners) grow(ctx context.Context, pods int) error {
	from := len(l.ips)
	l.ips = append(l.ips, make([]string, pods-from)...)
	err := paced(ctx, pods-from, startInterval/2, func(i int) error {
		pod := l.listener(from + i)
		if err := create(ctx, l.CoreV1().Pods(l.namespace), pod); err != nil {
			return err
		}
		pod, err := l.WaitReady(ctx, l.namespace, pod.Name)
		if err == nil {
			l.ips[from+i] = pod.Status.PodIP
		}
		return err
	})
	if err != nil {
		return err
	}
	return sleep(ctx, 2*time.Second)
}

func (l *listeners) listener(i int) *corev1.Pod {
	pod := l.pod(i, cluster.NodeName)
	file := path.Join(harness.MountPath, changingKey)
	app := &pod.Spec.Containers[0]
	app.Image, app.Command = listenerImage, []string{"listener", "serve", file}
	pod.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secretName(0)}}
	sidecar := *app
	sidecar.Name, sidecar.Command = "sidecar", []string{"listener", "poll", file}
	switch l.kind {
	case keymount:
		pod.Labels = map[string]string{liveLabel: "true"}
		pod.Annotations = map[string]string{spec.ReloadAnnotation: "- {container: app, signal: HUP}"}
		return pod
	case watcher:
		sidecar.Command = []string{"listener", "watch", secretName(0), changingKey, file}
		pod.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}
		pod.Spec.AutomountServiceAccountToken = new(true)
	}
	pod.Spec.Containers, pod.Spec.ShareProcessNamespace = append(pod.Spec.Containers, sidecar), new(true)
	return pod
}

// rotate returns, for each pod, the time from sending a change until the signal after which it read the new value.
func (l *listeners) rotate(ctx context.Context) (samples, error) {
	mark := l.nextMark()
	request := l.change(0, mark)
	sent := time.Now()
	if err := inOrder(func() error { return request.Do(ctx).Error() }, func() error { return sleep(ctx, quiet) }); err != nil {
		return nil, err
	}
	delays := make(samples, len(l.ips))
	for i, ip := range l.ips {
		err := cluster.Until(ctx, func() error {
			reloads, err := told.Ask(ctx, ip)
			if at := slices.IndexFunc(reloads, func(r told.Reload) bool { return strings.HasPrefix(r.Files[0], string(mark)) }); at >= 0 {
				delays[i] = reloads[at].At.Sub(sent).Seconds()
				return nil
			}
			return cmp.Or(err, fmt.Errorf("pod %d has not been told of %s", i, mark))
		})
		if err != nil {
			return nil, err
		}
	}
	return delays, sleep(ctx, quiet)
}
