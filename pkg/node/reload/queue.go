//go:build linux

// Package reload tells applications that their files have changed, as their
// pods' annotations ask.
//
// A volume notes a change before it writes it, and the change stays owed until
// every action that it calls for has been delivered. Each action of each pod
// has at most one attempt under way, which covers all changes so far. So the
// queue is bounded by the pods on the node, however fast their sources change.
package reload

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keymount/keymount/pkg/content/reload"
	"github.com/keymount/keymount/pkg/node/metrics"
	"github.com/keymount/keymount/pkg/node/source"
)

// turnsPerNamespace bounds the processor time and threads that one namespace's
// attempts take at once. Nobody holds a turn while waiting for an application.
const turnsPerNamespace = 2

// Config is what a Queue works with.
type Config struct {
	// Driver is the name that Keymount's volumes give.
	Driver string
	// Follow calls notify whenever latest, which is nil for an unknown pod, has a new result.
	Follow     func(ref source.PodRef, notify func()) (latest func() *corev1.Pod, stop func())
	NewCourier func() Courier
	// Event must not block. It reports whether there was room.
	Event   func(about corev1.ObjectReference, eventType, reason, message string) bool
	Metrics *metrics.Metrics
}

// Queue holds the reloads that a node owes.
type Queue struct {
	Config

	mu      sync.Mutex
	pods    map[types.UID]*pod
	tenants map[string]*tenant
}

type tenant struct {
	turns chan struct{}
	pods  int
}

// NewQueue returns a Queue without volumes.
func NewQueue(config Config) *Queue {
	return &Queue{Config: config, pods: map[types.UID]*pod{}, tenants: map[string]*tenant{}}
}

// Check returns the faults of a pod's annotation.
func (q *Queue) Check(pod *corev1.Pod) error {
	_, err := q.rules(pod)
	return err
}

func (q *Queue) rules(pod *corev1.Pod) ([]reload.Rule, error) {
	return reload.Rules(pod, func(v *corev1.Volume) bool { return v.CSI != nil && v.CSI.Driver == q.Driver })
}

// acquire returns the pod's state, which lives until as many calls of release.
func (q *Queue) acquire(ref source.PodRef) *pod {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := q.pods[ref.UID]
	if p == nil {
		t := q.tenants[ref.Namespace]
		if t == nil {
			t = &tenant{turns: make(chan struct{}, turnsPerNamespace)}
			q.tenants[ref.Namespace] = t
		}
		t.pods++
		p = &pod{queue: q, ref: ref, tenant: t, courier: q.NewCourier()}
		p.ctx, p.cancel = context.WithCancel(context.Background())
		q.pods[ref.UID] = p
	}
	p.holders++
	return p
}

func (q *Queue) release(p *pod) {
	q.mu.Lock()
	p.holders--
	last := p.holders == 0
	if last {
		delete(q.pods, p.ref.UID)
		if p.tenant.pods--; p.tenant.pods == 0 {
			delete(q.tenants, p.ref.Namespace)
		}
	}
	q.mu.Unlock()
	if last {
		p.cancel()
		p.unfollow()
		p.courier.Close()
	}
}
