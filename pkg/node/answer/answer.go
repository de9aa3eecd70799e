// Package answer tells a tenant about its own pods' volumes. The tenant asks by
// annotating a pod, and the driver, which may not write pods, answers with an Event.
package answer

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/keymount/keymount/pkg/node/shared"
	"github.com/keymount/keymount/pkg/status"
)

// A namespace gets enough answers at once for a full node, and then perSecond.
const (
	burst     = 250
	perSecond = 50
	inFlight  = 4
	// patience is about how long the asker waits.
	patience = 10 * time.Second
)

// Config is what a Desk works with.
type Config struct {
	// Report describes one pod's volumes, and no others.
	Report func(pod types.UID) status.Report
	// Send writes an Event.
	Send func(ctx context.Context, event *corev1.Event) error
}

// Desk answers each ask once. It keeps one ask for each pod, so asks that come
// faster than the answers replace one another.
type Desk struct {
	Config
	ctx     context.Context
	tenants shared.Map[string, tenant]

	mu     sync.Mutex
	askers map[types.UID]*asker
}

type tenant struct {
	rate  *rate.Limiter
	turns shared.Semaphore
}

// asker is a pod that has asked. It lasts as long as the pod, so that withdrawing
// an ask does not renew the namespace's allowance.
type asker struct {
	pod    corev1.ObjectReference
	tenant *tenant
	drop   func()

	// Guarded by the Desk's lock.
	ask string
	// queued is whether a goroutine has yet to read ask.
	queued bool
}

// NewDesk returns a Desk that answers until ctx ends.
func NewDesk(ctx context.Context, config Config) *Desk {
	return &Desk{Config: config, ctx: ctx, askers: map[types.UID]*asker{}}
}

// Observe takes in a version of a pod. It does not block.
func (d *Desk) Observe(pod *corev1.Pod) {
	ask := pod.Annotations[status.AskAnnotation]
	if len(ask) > status.MaxAskBytes {
		ask = ""
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	a := d.askers[pod.UID]
	if a == nil {
		if ask == "" {
			return
		}
		a = &asker{pod: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}}
		a.tenant, a.drop = d.tenants.Get(pod.Namespace, func() *tenant {
			return &tenant{rate.NewLimiter(perSecond, burst), make(shared.Semaphore, inFlight)}
		})
		d.askers[pod.UID] = a
	}
	if ask != "" && ask != a.ask && !a.queued {
		a.queued = true
		go d.serve(a)
	}
	a.ask = ask
}

// Forget drops the pods that are gone.
func (d *Desk) Forget(gone func(types.UID) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for uid, a := range d.askers {
		if gone(uid) {
			a.ask = ""
			a.drop()
			delete(d.askers, uid)
		}
	}
}

// serve reads the ask before the volumes, so an answer is never older than its ask.
func (d *Desk) serve(a *asker) {
	if a.tenant.rate.Wait(d.ctx) != nil {
		return
	}
	err := a.tenant.turns.With(d.ctx, func() error {
		d.mu.Lock()
		ask := a.ask
		a.queued = false
		d.mu.Unlock()
		if ask == "" {
			return nil
		}
		report := d.Report(a.pod.UID)
		event := &corev1.Event{
			InvolvedObject: a.pod, Type: corev1.EventTypeNormal, Reason: status.AnswerReason,
			Message: fmt.Sprintf("Told keymount status or wait about the pod's volumes (%d)", len(report.Volumes)),
		}
		var err error
		if event.Annotations, err = status.Answer(ask, report); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(d.ctx, patience)
		defer cancel()
		return d.Send(ctx, event)
	})
	if err != nil {
		klog.V(2).InfoS("Could not answer an ask", "pod", klog.KRef(a.pod.Namespace, a.pod.Name), "err", err)
	}
}
