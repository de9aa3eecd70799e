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
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/reload"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/metrics"
	"github.com/keymount/keymount/pkg/node/shared"
	"github.com/keymount/keymount/pkg/node/source"
)

// turnsPerNamespace bounds the processor time and threads that one namespace's
// attempts take at once. Nobody holds a turn while waiting for an application,
// or for a scan of the processes.
const turnsPerNamespace = 2

// Config is what a Queue works with.
type Config struct {
	// Driver is the name that Keymount's volumes give.
	Driver string
	// Follow calls notify whenever latest, which is nil for an unknown pod, has a new result.
	Follow     func(ref source.PodRef, notify func()) (latest func() *corev1.Pod, stop func())
	NewCourier func(turns shared.Semaphore) Courier
	// Event must not block. It reports whether there was room.
	Event   func(about corev1.ObjectReference, eventType, reason, message string) bool
	Metrics *metrics.Metrics
}

// Queue holds the reloads that a node owes.
type Queue struct {
	Config

	pods shared.Map[source.PodRef, pod]
	// turns are by namespace.
	turns shared.Map[string, shared.Semaphore]
}

// NewQueue returns a Queue without volumes.
func NewQueue(config Config) *Queue { return &Queue{Config: config} }

// Follower returns a Config.Follow for the node's pods.
func Follower(pods *source.Pods) func(source.PodRef, func()) (func() *corev1.Pod, func()) {
	return func(ref source.PodRef, notify func()) (func() *corev1.Pod, func()) {
		// The annotation is parsed outside the watch, which is every namespace's.
		f := pods.Follow(ref, keep, func(time.Time) { go notify() })
		return func() *corev1.Pod { return f.State().Pod }, f.Close
	}
}

func (q *Queue) rules(pod *corev1.Pod) (rules []reload.Rule, err error) {
	err = fault.Guard(func() error {
		rules, err = reload.Rules(pod, func(v *corev1.Volume) bool { return v.CSI != nil && v.CSI.Driver == q.Driver })
		return err
	})
	return rules, err
}

func (q *Queue) newPod(ref source.PodRef) *pod {
	turns, dropTurns := q.turns.Get(ref.Namespace, func() *shared.Semaphore { return new(make(shared.Semaphore, turnsPerNamespace)) })
	p := &pod{queue: q, ref: ref, courier: q.NewCourier(*turns), dropTurns: dropTurns}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}
