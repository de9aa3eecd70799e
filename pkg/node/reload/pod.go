//go:build linux

package reload

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/keymount/keymount/pkg/content/reload"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/node/kube"
	"github.com/keymount/keymount/pkg/node/source"
	"github.com/keymount/keymount/pkg/status"
)

// pod is what the volumes of one pod share.
type pod struct {
	queue     *Queue
	ref       source.PodRef
	dropTurns func()
	courier   Courier
	ctx       context.Context
	cancel    context.CancelFunc

	following sync.Once
	unfollow  func()

	// mu is never held across I/O.
	mu     sync.Mutex
	latest func() *corev1.Pod
	// object is the pod as last seen, and nil until then. It has rules or a fault, or neither.
	object *corev1.Pod
	rules  []reload.Rule
	fault  error
	// preparing is set while the courier looks ahead.
	preparing bool
	// announcedFault is the last fault that got an Event.
	announcedFault string
	volumes        []*Volume
	deliveries     map[reload.Action]*delivery
	events         *rate.Limiter
}

func (p *pod) follow() {
	latest, stop := p.queue.Follow(p.ref, p.reread)
	p.mu.Lock()
	p.latest, p.unfollow = latest, stop
	p.mu.Unlock()
	p.reread()
}

// Close is called when the pod's last volume has left.
func (p *pod) Close() {
	p.cancel()
	p.unfollow()
	p.courier.Close()
	p.dropTurns()
}

func (p *pod) reread() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.latest == nil {
		return
	}
	if object := p.latest(); object != nil && object != p.object {
		p.take(object)
	}
}

// take takes in a new version of the pod. An edited annotation applies at once,
// also to reloads that are still owed, but is itself no reason for one.
func (p *pod) take(object *corev1.Pod) {
	hadRules := len(p.rules) > 0
	p.object = object
	p.rules, p.fault = p.queue.rules(object)
	for _, d := range p.deliveries {
		d.retryNow()
	}
	if !p.preparing && (hadRules || len(p.rules) > 0) {
		p.preparing = true
		go p.prepare()
	}
	p.advance()
}

// prepare goes on until the courier has seen the latest version of the pod.
func (p *pod) prepare() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for prepared := (*corev1.Pod)(nil); prepared != p.object && p.ctx.Err() == nil; {
		rules := p.rules
		prepared = p.object
		p.mu.Unlock()
		p.courier.Prepare(prepared, rules)
		p.mu.Lock()
	}
	p.preparing = false
}

// advance forgets the changes that all have been told of, and has the rest looked at.
func (p *pod) advance() {
	p.announceFault()
	for _, v := range p.volumes {
		if v.owed != nil && p.settled(v) {
			v.owed = nil
			v.progress()
		}
	}
	for _, rule := range p.rules {
		if d := p.deliveries[rule.Action]; d != nil {
			d.rule = rule
		} else if slices.ContainsFunc(p.volumes, func(v *Volume) bool { return v.owes(rule) }) {
			p.startDelivery(rule)
		}
	}
	for _, d := range p.deliveries {
		d.wake()
	}
}

// settled reports whether the volume is known to owe nothing.
func (p *pod) settled(v *Volume) bool {
	return p.object != nil && p.fault == nil && !slices.ContainsFunc(p.rules, v.owes)
}

// expectsMore reports whether a volume of the pod is about to take its part of the same change.
func (p *pod) expectsMore(changed []*Volume) bool {
	versions := map[spec.Ref]string{}
	for _, v := range changed {
		for _, seen := range v.last.Seen {
			versions[seen.Ref] = seen.Version
		}
	}
	return slices.ContainsFunc(p.volumes, func(v *Volume) bool {
		return v.last.Unread || v.owed != nil && v.owed.inPlaceAt == 0 || slices.ContainsFunc(v.last.Seen, func(seen Seen) bool {
			version, shared := versions[seen.Ref]
			return shared && version != seen.Version
		})
	})
}

// announceFault is for a running pod. Kubelet tells of a fault that refuses a publish.
func (p *pod) announceFault() {
	switch {
	case p.fault == nil:
		p.announcedFault = ""
	case p.fault.Error() == p.announcedFault || !slices.ContainsFunc(p.volumes, func(v *Volume) bool { return !v.last.Unread }):
	case p.announce(corev1.EventTypeWarning, string(status.ReloadFailed), "No reload is delivered until the annotation is corrected: "+p.fault.Error()):
		p.announcedFault = p.fault.Error()
	}
}

// announce reports whether the Event was queued.
func (p *pod) announce(eventType, reason, message string) bool {
	if p.events == nil {
		p.events = kube.NewEventLimiter()
	}
	if !p.events.Allow() {
		return false
	}
	klog.InfoS("Reload changed state", "pod", klog.KRef(p.ref.Namespace, p.ref.Name), "event", reason, "message", message)
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: p.ref.Namespace, Name: p.ref.Name, UID: p.ref.UID}
	return p.queue.Event(about, eventType, reason, message)
}
