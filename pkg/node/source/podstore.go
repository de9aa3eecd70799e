//go:build linux

package source

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/kube"
)

// podStore is the feed's side of Pods.
type podStore struct{ *Pods }

// list takes in each pod as it arrives, and leaves the Reflector none to gather.
func (s podStore) list(ctx context.Context) (runtime.Object, error) {
	list, present := &corev1.PodList{}, map[types.UID]bool{}
	err := paced(s.client, s.throttle, false, func() (err error) {
		list.ResourceVersion, err = s.client.ListPods(ctx, s.node, func(pod *corev1.Pod) {
			present[pod.UID] = true
			s.offer(pod, true)
		})
		return err
	})
	if err != nil {
		if len(present) > 0 {
			s.throttle.Fail(err) // A list that breaks off is the dearest request to repeat.
		}
		return nil, podsError(err)
	}
	s.forget(func(uid types.UID) bool { return !present[uid] })
	s.mu.Lock()
	s.listed = true
	s.mu.Unlock()
	// Recovered volumes whose pods are gone have been waiting for this.
	s.notifyAll()
	return list, nil
}

func (s podStore) watch(ctx context.Context, options metav1.ListOptions) (w watch.Interface, err error) {
	err = paced(s.client, s.throttle, false, func() (err error) {
		w, err = s.client.WatchPods(ctx, s.node, options)
		return err
	})
	return w, podsError(err)
}

// podsError makes a refusal, unlike an outage, wait longer each time.
func podsError(err error) error {
	if err == nil {
		return nil
	}
	return fault.Errorf(kube.ReasonOf(err), "the driver cannot watch pods: %w", err)
}

func (s podStore) watchFailed(err error) {
	if err != nil {
		// The driver's own rights are no pod's grant, so this clears no volume.
		err = fault.Errorf(fault.Unavailable, "%w", err)
	}
	s.mu.Lock()
	changed := !sameReason(s.watchErr, err)
	s.watchErr = err
	s.mu.Unlock()
	if changed {
		s.notifyAll()
	}
}

func (s podStore) Add(obj any) error { return s.Update(obj) }

func (s podStore) Update(obj any) error {
	if pod, ok := obj.(*corev1.Pod); ok {
		s.offer(pod, false)
	}
	return nil
}

func (s podStore) Delete(obj any) error {
	if pod, ok := obj.(*corev1.Pod); ok {
		s.forget(func(uid types.UID) bool { return uid == pod.UID })
	}
	return nil
}

func (podStore) Replace([]any, string) error { return nil }

func (podStore) Resync() error { return nil }
