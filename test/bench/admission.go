package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/test/cluster"
)

// admission times dry runs of one pod with the label true and false, in turn.
func (b *bench) admission(ctx context.Context) error {
	if err := b.InstallDriver(ctx, "--set", "nodeAccess.kubeconfig="+b.Dir+"/node.conf"); err != nil {
		return err
	}
	t, err := b.newTenant(ctx, workload{})
	if err != nil {
		return err
	}
	return errors.Join(t.admission(ctx, 3), t.admission(ctx, 30), t.remove(ctx, time.Second))
}

func (t *tenant) admission(ctx context.Context, volumes int) error {
	pod := t.pod(0, "")
	container := &pod.Spec.Containers[0]
	pod.Spec.Volumes, container.VolumeMounts = nil, nil
	for i := range volumes {
		name := secretName(i)
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name}}})
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/" + name})
	}
	admit := func(live bool) error {
		pod.Labels = map[string]string{"keymount.dev/live": fmt.Sprint(live)}
		admitted, err := t.CoreV1().Pods(t.namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil && live && len(admitted.Spec.Volumes) < 2*volumes {
			return errors.New("the admission policy did not convert the pod; it needs Kubernetes 1.34")
		}
		return err
	}
	if err := cluster.Until(ctx, func() error { return admit(true) }); err != nil {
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
