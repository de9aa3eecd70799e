package source

import (
	"context"
	"maps"
	"math"
	"reflect"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/budget"
	"github.com/keymount/keymount/pkg/node/kube"
)

// Pod is a pod trimmed to what volumes use. The pointer changes only when that
// does, so a change of status is no change. The zero value is no pod.
type Pod struct {
	*corev1.Pod
	version string
}

// PodRef is what kubelet says about a volume's pod.
type PodRef struct {
	Namespace, Name string
	UID             types.UID
	ServiceAccount  string
}

// Pods holds the pods of this node.
type Pods struct {
	client *kube.Client
	budget *budget.Budget
	node   string

	mu        sync.Mutex
	byUID     map[types.UID]cachedPod
	followers map[types.UID]map[*Subscriber]struct{}
	listed    bool
	watchErr  error
}

type cachedPod struct {
	Pod
	claim *budget.Claim
}

// NewPods returns a cache that is empty until Run fills it.
func NewPods(client *kube.Client, memory *budget.Budget, node string) *Pods {
	return &Pods{client: client, budget: memory, node: node, byUID: map[types.UID]cachedPod{}, followers: map[types.UID]map[*Subscriber]struct{}{}}
}

// Run keeps the cache current until ctx ends.
func (p *Pods) Run(ctx context.Context) {
	cache.NewReflectorWithOptions(p.client.PodsOn(p.node, p.watchOpened), &corev1.Pod{}, podStore{p}, cache.ReflectorOptions{
		Name:    "pods",
		Backoff: &wait.Backoff{Duration: outageRetry / 2, Factor: 2, Cap: 2 * outageRetry, Steps: math.MaxInt32, Jitter: 1},
	}).RunWithContext(ctx)
}

// Verify returns the pod, if it exists on this node exactly as described.
func (p *Pods) Verify(ctx context.Context, ref PodRef) (Pod, error) {
	pod := p.Latest(ref.UID, Pod{})
	if pod.Pod == nil {
		obj, err := p.client.GetPod(ctx, ref.Namespace, ref.Name)
		if err != nil && kube.ReasonOf(err) != fault.Missing {
			return Pod{}, fault.Errorf(fault.Unavailable, "the driver cannot read pod \"%s/%s\" from the API server: %w", ref.Namespace, ref.Name, err)
		}
		if read, ok := obj.(*corev1.Pod); ok {
			pod = Pod{render.TrimPod(read), read.ResourceVersion}
		}
	}
	if pod.Pod == nil || pod.Spec.NodeName != p.node ||
		(PodRef{pod.Namespace, pod.Name, pod.UID, pod.Spec.ServiceAccountName}) != ref {
		return Pod{}, fault.Errorf(fault.UnknownPod, "node %q has no pod \"%s/%s\" with UID %q and ServiceAccount %q: "+
			"check the driver's --node-name; static pods are not supported", p.node, ref.Namespace, ref.Name, ref.UID, ref.ServiceAccount)
	}
	return pod, nil
}

// Health reports whether the cache has been filled, and why it is not current.
func (p *Pods) Health() (listed bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.listed, p.watchErr
}

func (p *Pods) watchOpened(err error) {
	if err != nil {
		err = fault.Errorf(fault.Unavailable, "the driver cannot watch pods: %w", err)
	}
	p.mu.Lock()
	changed := (err == nil) != (p.watchErr == nil)
	p.watchErr = err
	p.mu.Unlock()
	if changed {
		p.notifyAll()
	}
}

// Latest returns the newer of held and the cached pod.
func (p *Pods) Latest(uid types.UID, held Pod) Pod {
	p.mu.Lock()
	defer p.mu.Unlock()
	if cached, ok := p.byUID[uid]; ok && !older(cached.version, held.version) {
		return cached.sharing(held)
	}
	return held
}

// sharing returns p with other's pointer, if they differ only in version.
func (p Pod) sharing(other Pod) Pod {
	if reflect.DeepEqual(p.Pod, other.Pod) {
		p.Pod = other.Pod
	}
	return p
}

// Follow notifies the subscriber of changes to a pod until stop is called.
func (p *Pods) Follow(uid types.UID, subscriber *Subscriber) (stop func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.followers[uid] == nil {
		p.followers[uid] = map[*Subscriber]struct{}{}
	}
	p.followers[uid][subscriber] = struct{}{}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if delete(p.followers[uid], subscriber); len(p.followers[uid]) == 0 {
			delete(p.followers, uid)
		}
	}
}

func (p *Pods) notify(uid types.UID) {
	p.mu.Lock()
	followers := slices.Collect(maps.Keys(p.followers[uid]))
	p.mu.Unlock()
	for _, follower := range followers {
		follower.Notify(time.Now())
	}
}

func (p *Pods) notifyAll() {
	p.mu.Lock()
	followed := slices.Collect(maps.Keys(p.followers))
	p.mu.Unlock()
	for _, uid := range followed {
		p.notify(uid)
	}
}
