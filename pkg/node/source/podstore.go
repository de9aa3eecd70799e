package source

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keymount/keymount/pkg/content/render"
)

// freePodBytes is what a cached pod may take before its namespace is charged.
// Kubelet bounds the number of pods, but not their size.
const freePodBytes = 32 << 10

// podStore is the Reflector's side of Pods.
type podStore struct{ *Pods }

func (s podStore) Add(obj any) error { return s.Update(obj) }

func (s podStore) Update(obj any) error {
	full, ok := obj.(*corev1.Pod)
	if !ok {
		return fmt.Errorf("expected a pod, got a %T", obj)
	}
	if s.put(Pod{render.TrimPod(full), full.ResourceVersion}) {
		s.notify(full.UID)
	}
	return nil
}

// put caches a pod, and reports whether it changed. One that does not fit in
// the budget is left for Verify to read, unless a volume follows it.
func (s podStore) put(pod Pod) (changed bool) {
	size := max(int64(pod.Size()+(len(pod.Labels)+len(pod.Annotations))*keyBytes-freePodBytes), 0)
	s.mu.Lock()
	defer s.mu.Unlock()
	held, ok := s.byUID[pod.UID]
	if !ok {
		held.claim = s.budget.Claim(pod.Namespace)
	}
	if held.claim.Grow(size) != nil && s.followers[pod.UID] == nil {
		s.drop(pod.UID)
		return false
	}
	held.claim.Set(size)
	pod = pod.sharing(held.Pod)
	s.byUID[pod.UID] = cachedPod{pod, held.claim}
	return pod.Pod != held.Pod.Pod
}

// drop needs s.mu.
func (s podStore) drop(uid types.UID) {
	if held, ok := s.byUID[uid]; ok {
		held.claim.Release()
		delete(s.byUID, uid)
	}
}

func (s podStore) Delete(obj any) error {
	if pod, ok := obj.(*corev1.Pod); ok {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.drop(pod.UID)
	}
	return nil
}

func (s podStore) Replace(objs []any, _ string) error {
	present := make(map[types.UID]bool, len(objs))
	for _, obj := range objs {
		if err := s.Update(obj); err != nil {
			return err
		}
		present[obj.(*corev1.Pod).UID] = true // Update checked the type.
	}
	s.mu.Lock()
	s.listed = true
	for uid := range s.byUID {
		if !present[uid] {
			s.drop(uid)
		}
	}
	s.mu.Unlock()
	// Recovered volumes whose pods are gone have been waiting for this.
	s.notifyAll()
	return nil
}

func (podStore) Resync() error { return nil }
