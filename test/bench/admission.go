package main

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// admission times dry runs of one pod with the label true and false, in turn.
func (b *bench) admission(ctx context.Context) error {
	return b.withRealPods(ctx, workload{}, func(t *tenant) error { return errors.Join(t.admission(ctx, 3), t.admission(ctx, 30)) })
}

func (t *tenant) admission(ctx context.Context, volumes int) error {
	pod := t.pod(0, "")
	pod.Spec.Volumes, pod.Spec.Containers[0].VolumeMounts = nil, nil
	for i := range volumes {
		mountSecret(pod, secretName(i))
	}
	admit := func(live bool) error {
		pod.Labels = map[string]string{liveLabel: fmt.Sprint(live)}
		admitted, err := t.CoreV1().Pods(t.namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil && live && len(admitted.Spec.Volumes) < 2*volumes {
			return errors.New("the admission policy did not convert the pod")
		}
		return err
	}
	var with, without samples
	for range t.sized(500) {
		if err := errors.Join(with.time(func() error { return admit(true) }), without.time(func() error { return admit(false) })); err != nil {
			return err
		}
	}
	var targets []target
	if volumes < 10 {
		targets = append(targets, limit(0.001))
	}
	t.report.row(fmt.Sprintf("The label's cost to creating a pod with %d volumes, median", volumes), seconds, targets...).
		set(keymount, with.median()-without.median()).Note = "on top of " + seconds.format(without.median())
	return nil
}
