package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Patience bounds every wait. It is long because machines get loaded, and
// because kubelet backs off for up to two minutes after failed mounts.
const Patience = 3 * time.Minute

// Until repeats check until it returns nil, and otherwise reports its last error.
func Until(ctx context.Context, check func() error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, Patience, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if err != nil {
		return fmt.Errorf("gave up waiting: %w", last)
	}
	return nil
}

// Ready reports whether a pod is ready and not being deleted.
func Ready(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// WaitReady waits until a pod exists and is ready.
func (c *Cluster) WaitReady(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	var pod *corev1.Pod
	err := Until(ctx, func() (err error) {
		if pod, err = c.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{}); err == nil && !Ready(pod) {
			return fmt.Errorf("pod %s/%s is %s and not ready", namespace, name, pod.Status.Phase)
		}
		return err
	})
	return pod, err
}

// WaitGone waits until a pod no longer exists.
func (c *Cluster) WaitGone(ctx context.Context, namespace, name string) error {
	return Until(ctx, func() error {
		_, err := c.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		if err == nil {
			return fmt.Errorf("pod %s/%s still exists", namespace, name)
		}
		return err
	})
}
