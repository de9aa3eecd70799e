//go:build linux

// Package taint lifts the start-up taint, which keeps pods off a new node until
// the driver can mount their volumes.
package taint

import (
	"context"
	"fmt"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/keymount/keymount/pkg/node/kube"
)

// Lifter removes one taint from one node.
type Lifter struct {
	Client    *kube.Client
	Node, Key string
}

// Run waits for ready, and from then on removes the taint whenever the node has
// it, until ctx ends. Once is not enough: an autoscaler may add it after kubelet
// has created the node.
func (l Lifter) Run(ctx context.Context, ready <-chan struct{}) {
	select {
	case <-ready:
	case <-ctx.Done():
		return
	}
	// The first retry is quick, because a new node's other taints are going too.
	backoff := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: math.MaxInt, Cap: 20 * time.Second}
	_ = backoff.DelayWithReset(clock.RealClock{}, 5*time.Minute).Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		if err := l.follow(ctx); err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Cannot lift the start-up taint; trying again", "key", l.Key)
		}
		return false, nil
	})
}

// follow returns when its watch ends, or a request fails.
func (l Lifter) follow(ctx context.Context) error {
	w, err := l.Client.WatchNode(ctx, l.Node)
	if err != nil {
		return fmt.Errorf("watch the node: %w", err)
	}
	defer w.Stop()
	for event := range w.ResultChan() {
		node, ok := event.Object.(*corev1.Node)
		if !ok {
			return fmt.Errorf("watch the node: %w", apierrors.FromObject(event.Object))
		}
		if event.Type == watch.Deleted {
			continue
		}
		if tainted, err := l.Client.RemoveTaint(ctx, node, l.Key); err != nil {
			return fmt.Errorf("patch the node: %w", err)
		} else if tainted {
			klog.InfoS("Lifted the start-up taint", "key", l.Key)
		}
	}
	return nil
}
