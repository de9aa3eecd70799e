//go:build linux

package source

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
	"weak"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/budget"
	"github.com/keymount/keymount/pkg/node/kube"
	"github.com/keymount/keymount/pkg/node/shared"
)

// maxCachedPod is the largest pod that is cached. Kubelet bounds the number of
// pods but not their size, so a larger one is read when it is needed.
const maxCachedPod = 32 << 10

// PodRef is what kubelet says about a volume's pod.
type PodRef struct {
	Namespace, Name string
	UID             types.UID
	ServiceAccount  string
}

// Observer hears of the pods that use the driver, whether or not their volumes
// are published. Neither method may block.
type Observer interface {
	Observe(pod *corev1.Pod)
	Forget(gone func(types.UID) bool)
}

// Pods watches the pods of this node, and caches those that use the driver.
type Pods struct {
	// Observer may be set before Run.
	Observer Observer

	client       *kube.Client
	budget       *budget.Budget
	node, driver string
	throttle     *kube.Breaker
	// These bound the whole pods that one namespace has in memory at once, from the
	// server and from the cache. They are apart so that a slow server delays no cached pod.
	reads, decodes shared.Map[string, shared.Semaphore]

	mu        sync.Mutex
	byUID     map[types.UID]*cachedPod
	followers map[types.UID]map[*Follower]struct{}
	listed    bool
	watchErr  error
}

// cachedPod is one version of a pod.
type cachedPod struct {
	// encoded is in protobuf, which takes a fifth of the memory.
	encoded []byte
	// decoded lasts until the next collection, so the steps of a publish share it.
	decoded weak.Pointer[corev1.Pod]
}

// NewPods returns a cache that is empty until Run fills it.
func NewPods(client *kube.Client, memory *budget.Budget, node, driver string) *Pods {
	return &Pods{
		client: client, budget: memory, node: node, driver: driver, throttle: newThrottle(),
		byUID: map[types.UID]*cachedPod{}, followers: map[types.UID]map[*Follower]struct{}{},
	}
}

// Run keeps the cache current until ctx ends.
func (p *Pods) Run(ctx context.Context) { newFeed(podStore{p}).run(ctx) }

// Verify calls use with the pod, if it exists on this node exactly as described.
// The pod can be very large, so use should keep little of it, and must not modify it.
func (p *Pods) Verify(ctx context.Context, ref PodRef, use func(*corev1.Pod) error) error {
	cached := false
	err := inPodTurn(ctx, &p.decodes, ref.Namespace, func() error {
		pod := p.cached(ref.UID)
		if cached = pod != nil; !cached {
			return nil
		}
		return p.verify(pod, ref, use)
	})
	if cached || err != nil {
		return err
	}
	return inPodTurn(ctx, &p.reads, ref.Namespace, func() error {
		// On a node that is starting, the cache fills while its pods wait for a turn.
		if pod := p.cached(ref.UID); pod != nil {
			return p.verify(pod, ref, use)
		}
		return p.get(ctx, ref, true, use)
	})
}

func inPodTurn(ctx context.Context, turns *shared.Map[string, shared.Semaphore], namespace string, work func() error) error {
	slot, drop := turns.Get(namespace, func() *shared.Semaphore { return new(make(shared.Semaphore, 2)) })
	defer drop()
	return slot.With(ctx, work)
}

// cached returns a pod that must not be modified, or nil.
func (p *Pods) cached(uid types.UID) (pod *corev1.Pod) {
	p.mu.Lock()
	held := p.byUID[uid]
	if held != nil {
		pod = held.decoded.Value()
	}
	p.mu.Unlock()
	if held == nil || pod != nil {
		return pod
	}
	if pod = new(corev1.Pod); pod.Unmarshal(held.encoded) != nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	held.decoded = weak.Make(pod)
	return pod
}

// read is Verify without the cache.
func (p *Pods) read(ctx context.Context, ref PodRef, urgent bool, use func(*corev1.Pod) error) error {
	return inPodTurn(ctx, &p.reads, ref.Namespace, func() error { return p.get(ctx, ref, urgent, use) })
}

// get needs a turn of reads.
func (p *Pods) get(ctx context.Context, ref PodRef, urgent bool, use func(*corev1.Pod) error) error {
	var pod *corev1.Pod
	err := paced(p.client, p.throttle, urgent, func() (err error) {
		pod, err = p.client.GetPod(ctx, ref.Namespace, ref.Name)
		return err
	})
	if err != nil && kube.ReasonOf(err) != fault.Missing {
		return fault.Errorf(fault.Unavailable, "the driver cannot read pod \"%s/%s\" from the API server: %w", ref.Namespace, ref.Name, err)
	}
	return p.verify(pod, ref, use)
}

func (p *Pods) verify(pod *corev1.Pod, ref PodRef, use func(*corev1.Pod) error) error {
	if pod == nil || pod.Spec.NodeName != p.node || (PodRef{pod.Namespace, pod.Name, pod.UID, pod.Spec.ServiceAccountName}) != ref {
		return fault.Errorf(fault.UnknownPod, "node %q has no pod \"%s/%s\" with UID %q and ServiceAccount %q: "+
			"check the driver's --node-name; static pods are not supported", p.node, ref.Namespace, ref.Name, ref.UID, ref.ServiceAccount)
	}
	return use(pod)
}

// offer takes in a version of a pod, from a list or else from the watch.
func (p *Pods) offer(pod *corev1.Pod, listed bool) {
	var encoded []byte
	usesDriver := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.CSI != nil && v.CSI.Driver == p.driver })
	if usesDriver && pod.Size() <= maxCachedPod {
		encoded, _ = pod.Marshal() // Without it, the pod is read when it is needed.
	}
	p.mu.Lock()
	if encoded == nil {
		delete(p.byUID, pod.UID)
	} else {
		p.byUID[pod.UID] = &cachedPod{encoded: encoded}
	}
	followers := slices.Collect(maps.Keys(p.followers[pod.UID]))
	p.mu.Unlock()
	for _, f := range followers {
		f.offer(pod, listed)
	}
	if usesDriver && p.Observer != nil {
		p.Observer.Observe(pod)
	}
}

// forget drops the pods that are gone.
func (p *Pods) forget(gone func(types.UID) bool) {
	p.mu.Lock()
	maps.DeleteFunc(p.byUID, func(uid types.UID, _ *cachedPod) bool { return gone(uid) })
	p.mu.Unlock()
	if p.Observer != nil {
		p.Observer.Forget(gone)
	}
}

// notifyAll tells every follower that the health of the cache has changed.
func (p *Pods) notifyAll() {
	var all []*Follower
	p.mu.Lock()
	for _, followers := range p.followers {
		all = slices.AppendSeq(all, maps.Keys(followers))
	}
	p.mu.Unlock()
	for _, f := range all {
		f.notify(time.Now())
	}
}
