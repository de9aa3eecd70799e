//go:build linux

package reload

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/keymount/keymount/pkg/content/reload"
	"github.com/keymount/keymount/pkg/status"
)

const (
	// pause is the least time between two attempts of one action. Changes that
	// come during it share the next.
	pause = 200 * time.Millisecond
	// The time between failed attempts doubles from pause to maxBackOff.
	maxBackOff = 30 * time.Second
	// siblingWait bounds the wait for the pod's other volumes, so that one that
	// is stuck cannot keep the application on old files.
	siblingWait = 5 * time.Second
	// grace is how long a ready application may seem not to be listening before that counts as failure.
	grace = 10 * time.Second
	// A failure's Event is repeated before the API server drops it, by default after an hour.
	announceEvery = 10 * time.Minute
)

// delivery is one action of one pod, for as long as it is owed. Its fields are guarded by the pod's lock.
type delivery struct {
	pod   *pod
	rule  reload.Rule
	woken chan struct{}

	attempted time.Time
	backOff   time.Duration
	// heldSince is when it began to wait for other volumes, and deafSince when the application was first not listening.
	heldSince, deafSince time.Time
	// err is why the last attempt did not deliver the present changes.
	err    error
	failed bool

	announced   string
	announcedAt time.Time
}

// attempt is a Job, and the changes that it covers.
type attempt struct {
	Job
	changes map[*Volume]*change
}

func (p *pod) startDelivery(rule reload.Rule) {
	if p.deliveries == nil {
		p.deliveries = map[reload.Action]*delivery{}
	}
	d := &delivery{pod: p, rule: rule, woken: make(chan struct{}, 1)}
	p.deliveries[rule.Action] = d
	go d.run()
}

func (d *delivery) wake() {
	select {
	case d.woken <- struct{}{}:
	default:
	}
}

func (d *delivery) retryNow() { d.backOff = 0 }

// startAfresh is for new files, which the application may accept though it refused the last.
func (d *delivery) startAfresh() {
	d.retryNow()
	d.err, d.failed = nil, false
}

func (d *delivery) run() {
	for ctx := d.pod.ctx; ctx.Err() == nil; {
		switch a, wait := d.next(); {
		case a != nil:
			told, err := d.pod.courier.Deliver(ctx, a.Job)
			if ctx.Err() == nil {
				d.finish(a, told, err)
			}
		case wait == 0:
			return
		default:
			select {
			case <-ctx.Done():
			case <-d.woken:
			case <-time.After(wait):
			}
		}
	}
}

// next returns an attempt to make now, or how long to wait, or neither if the delivery has ended.
func (d *delivery) next() (*attempt, time.Duration) {
	p := d.pod
	p.mu.Lock()
	defer p.mu.Unlock()
	if wait := time.Until(d.attempted.Add(max(pause, d.backOff))); wait > 0 {
		return nil, wait
	}
	wanted := slices.ContainsFunc(p.rules, func(r reload.Rule) bool { return r.Action == d.rule.Action })
	changed := slices.DeleteFunc(slices.Clone(p.volumes), func(v *Volume) bool { return !v.owes(d.rule) })
	if !wanted || len(changed) == 0 {
		delete(p.deliveries, d.rule.Action)
		return nil, 0
	}
	a := &attempt{Job: Job{Rule: reload.Rule{Action: d.rule.Action}, Pod: p.object}, changes: map[*Volume]*change{}}
	for _, v := range changed {
		if v.owed.inPlaceAt != 0 {
			a.changes[v] = v.owed
			a.Volumes = append(a.Volumes, v.name)
			a.InPlaceAt = max(a.InPlaceAt, v.owed.inPlaceAt)
		}
	}
	if len(a.changes) == 0 {
		return nil, maxBackOff
	}
	if p.expectsMore(changed) {
		if d.heldSince.IsZero() {
			d.heldSince = time.Now()
		}
		if wait := time.Until(d.heldSince.Add(siblingWait)); wait > 0 {
			return nil, wait
		}
	}
	d.heldSince = time.Time{}
	return a, 0
}

func (d *delivery) finish(a *attempt, told bool, err error) {
	p := d.pod
	p.mu.Lock()
	defer p.mu.Unlock()
	d.attempted = time.Now()
	current := true
	for v, c := range a.changes {
		if err == nil {
			c.told = append(c.told, key(a.Action))
		}
		current = current && v.owed == c
		v.progress()
	}
	switch {
	case err == nil:
		d.succeed(told)
		p.advance()
	case current:
		d.fail(err)
	}
}

func (d *delivery) succeed(told bool) {
	p := d.pod
	if told {
		p.queue.Metrics.Reloads.WithLabelValues("delivered").Inc()
		klog.V(2).InfoS("Reloaded", "pod", klog.KRef(p.ref.Namespace, p.ref.Name), "action", d.rule.Action)
	}
	if d.announced != "" {
		p.announce(corev1.EventTypeNormal, "ReloadRecovered", fmt.Sprintf("%s is no longer owed: the application has been told, or has restarted", d.rule))
	}
	d.startAfresh()
	d.deafSince, d.announced = time.Time{}, ""
}

func (d *delivery) fail(err error) {
	d.err, d.failed = err, true
	d.backOff = min(max(pause, 2*d.backOff), maxBackOff)
	if early, ok := errors.AsType[*EarlyError](err); ok {
		if d.deafSince.IsZero() || !early.Ready {
			d.deafSince = time.Now()
		}
		if d.failed = time.Since(d.deafSince) >= grace; !d.failed {
			d.backOff = min(d.backOff, time.Second)
			return
		}
	}
	d.pod.queue.Metrics.Reloads.WithLabelValues("failed").Inc()
	message := d.failure()
	if (message != d.announced || time.Since(d.announcedAt) >= announceEvery) && d.pod.announce(corev1.EventTypeWarning, string(status.ReloadFailed), message) {
		d.announced, d.announcedAt = message, time.Now()
	}
}

func (d *delivery) failure() string {
	return fmt.Sprintf("%s failed, and is being retried: %v", d.rule, d.err)
}
