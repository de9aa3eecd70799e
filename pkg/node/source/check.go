//go:build linux

package source

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keymount/keymount/pkg/content/access"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/kube"
	"github.com/keymount/keymount/pkg/node/shared"
)

const (
	// recheckEvery, with a tenth of jitter, keeps rechecks within a minute.
	recheckEvery = 54 * time.Second
	// watchDelay keeps a new watch's requests out of the way of the publish that
	// caused it. The Reflector's list makes up for the gap.
	watchDelay = 5 * time.Millisecond
)

// checkSoon starts a check. Whatever asks for one while another is under way
// shares the next. The caller holds e.mu.
func (e *entry) checkSoon() {
	e.due = true
	if !e.checking {
		e.checking = true
		go e.runChecks()
	}
}

// askForCheck is checkSoon for a caller without the lock.
func (e *entry) askForCheck() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.checkSoon()
}

// checkAfter replaces the timed check, or with zero cancels it. The caller holds e.mu.
func (e *entry) checkAfter(delay time.Duration) {
	if e.timer != nil {
		e.timer.Stop()
	}
	if e.timer = nil; delay > 0 && e.ctx.Err() == nil {
		e.timer = time.AfterFunc(delay, e.askForCheck)
	}
}

func (e *entry) runChecks() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.due && e.ctx.Err() == nil {
		waiters, candidate := e.waiters, e.latest
		e.waiters, e.due = nil, false
		e.mu.Unlock()
		err := e.check(waiters, candidate)
		e.mu.Lock()

		delay := e.retry.after(err)
		if err == nil && e.identity.Reader != access.Node && e.any(func(s *Subscription) bool { return s.subscriber.Recheck }) {
			delay = wait.Jitter(recheckEvery, 0.1)
		}
		e.checkAfter(delay)
		if err == nil && !e.watching && e.any(func(s *Subscription) bool { return !s.subscriber.Once }) {
			e.watching = true
			time.AfterFunc(watchDelay, func() { e.feed.run(e.ctx) })
		}
	}
	e.checking = false
}

// check asks the API server once, or twice if the cache is behind, on behalf of
// everything that was waiting before it began.
func (e *entry) check(waiters []waiter, candidate *Object) error {
	began := time.Now()
	current, err := e.findCurrent(candidate, len(waiters) > 0, began)
	checked := current == candidate || !current.exists() || e.identity.Reader == access.Node
	if err == nil && checked {
		e.handOut(current, began)
	}
	// An error ends only after the hand-out, even if that takes one more check, so
	// that no volume is fresh, or filled again, with the version from before it.
	e.errKept = err == nil && !checked && len(waiters) == 0 && !e.errKept
	if !e.errKept && e.setErr(&e.checkErr, err) && err == nil {
		e.feed.hurry()
	}
	// What the watch brought meanwhile may be from before the deletion, so new pods wait for another check.
	unsettled := err == nil && !current.exists() && e.newest().exists()
	if !unsettled {
		for _, w := range waiters {
			w.answer <- e.admit(w.subscription, current, err)
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if unsettled {
		e.waiters, e.due = append(e.waiters, waiters...), true
	}
	if err == nil && e.any(func(s *Subscription) bool { return s.running && s.object != e.latest }) {
		e.due = true // It arrived during this check, so running pods need another.
	}
	return err
}

// findCurrent returns the version that the API server says is current, or the
// candidate if no new pod waits and the watch has delivered a later one anyway.
func (e *entry) findCurrent(candidate *Object, urgent bool, began time.Time) (*Object, error) {
	if !candidate.exists() {
		return e.fetch(urgent)
	}
	head, err := e.read(e.cache.client.GetMetadata, e.slots.reads, urgent)
	switch {
	case err != nil:
		return nil, err
	case head.Version == candidate.Version:
		return candidate, nil
	case !head.exists():
		return e.accept(head, candidate), nil
	case head.uid == candidate.uid && older(candidate.Version, head.Version):
		// Superseded, but checked: holding it back would let rapid updates starve readers.
		e.handOut(candidate, began)
		if latest := e.newest(); !urgent && older(head.Version, latest.Version) {
			return candidate, nil
		}
	}
	if latest := e.newest(); latest.Version == head.Version {
		return latest, nil
	}
	return e.fetch(urgent)
}

func (e *entry) newest() *Object {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.latest
}

// fetch reads the whole object.
func (e *entry) fetch(urgent bool) (*Object, error) {
	before, slot := e.newest(), e.slots.background
	if urgent {
		slot = e.slots.reads
	}
	object, err := e.read(e.cache.client.Get, slot, urgent)
	if err != nil {
		return nil, err
	}
	return e.accept(object, before), nil
}

// accept makes the answer of a read the latest version, unless the watch brought
// a later one meanwhile. Otherwise the read wins even with a lower version, as
// after a restore of etcd. It returns the one copy to keep of that version.
func (e *entry) accept(object, before *Object) *Object {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.latest != nil && e.latest.Version == object.Version:
		return e.latest
	case e.latest == before || older(e.latest.Version, object.Version):
		e.latest = object
	}
	return object
}

type getter func(context.Context, kube.Caller, spec.Ref) (runtime.Object, error)

// read makes one GET. An object that does not exist is no error.
func (e *entry) read(get getter, slot shared.Semaphore, urgent bool) (object *Object, err error) {
	// Even an absent object costs an entry and a watch.
	if err := e.reserve(demand{}, false); err != nil {
		return nil, err
	}
	err = e.request("get", slot, urgent, func(as kube.Caller) error {
		m := meter{entry: e}
		obj, err := get(kube.WithMeter(e.ctx, m.count), as, e.ref)
		if err == nil {
			object, err = m.keep(obj)
		} else if kube.ReasonOf(err) == fault.Missing {
			object, err = &Object{}, nil
		}
		return m.explain(err)
	})
	return object, err
}

// handOut gives a checked version to the running pods.
func (e *entry) handOut(object *Object, since time.Time) {
	e.notify(since, func(s *Subscription) bool {
		previous := s.object
		s.object = e.orLater(object)
		return s.object != previous
	})
}

// orLater returns the version to hand out for a checked one. The node's pods get
// what the watch brings unchecked, so a check must not take them back. The
// caller holds e.mu.
func (e *entry) orLater(checked *Object) *Object {
	if e.identity.Reader == access.Node {
		return e.latest
	}
	return checked
}

// admit hands a check's outcome to a new pod.
func (e *entry) admit(s *Subscription, current *Object, err error) error {
	if err != nil {
		return err
	}
	// A sibling's token may have made the request, but the pod needs its own.
	if e.identity.Reader == access.Pod && s.subscriber.Token.usable() == nil {
		return e.noToken()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	s.running, s.object = true, e.orLater(current)
	return nil
}
