package source

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/kube"
)

// recheckEvery, with a tenth of jitter, keeps rechecks within a minute.
const recheckEvery = 54 * time.Second

// checkLoop runs one check at a time. Whatever asks for one in the meantime
// shares the next.
func (e *entry) checkLoop(ctx context.Context) {
	var (
		retry    = retry{pacer: &e.cache.pacer}
		err      error
		watching bool
	)
	for e.awaitCheck(ctx, &retry, err) {
		if err = e.check(ctx); err == nil && !watching && e.any(func(s *Subscription) bool { return !s.subscriber.Once }) {
			watching = true
			time.AfterFunc(watchDelay, func() { e.watchLoop(ctx) })
		}
	}
}

// awaitCheck returns when the next check is due, or false once ctx ends.
func (e *entry) awaitCheck(ctx context.Context, retry *retry, last error) bool {
	if last != nil {
		proposed := e.proposed
		if fault.ReasonOf(last) == fault.Unavailable {
			proposed = nil
		}
		return retry.wait(ctx, last, e.asked, proposed)
	}
	retry.reset()
	var recheck <-chan time.Time
	if e.any(func(s *Subscription) bool { return s.subscriber.Recheck }) {
		recheck = time.After(wait.Jitter(recheckEvery, 0.1))
	}
	select {
	case <-ctx.Done():
		return false
	case <-e.asked:
	case <-e.proposed:
	case <-recheck:
	}
	return true
}

// check asks the API server once, or twice if the cache is behind, on behalf of
// everything that was waiting before it began.
func (e *entry) check(ctx context.Context) error {
	began := time.Now()
	e.mu.Lock()
	e.asked.clear()
	e.proposed.clear()
	waiters, candidate := e.waiters, e.latest
	e.waiters = nil
	e.mu.Unlock()

	current, err := e.findCurrent(ctx, candidate, len(waiters) > 0, began)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err == nil && current != nil && (current == candidate || !current.exists()) {
		e.release(current, began)
	}
	// After the release, so that no volume is fresh on the version from before an outage.
	if e.setErr(&e.checkErr, err) && err == nil {
		e.rewatch.raise()
	}
	for _, w := range waiters {
		w.answer <- e.admit(w.subscription, current, err)
	}
	if err == nil && current != nil && e.any(func(s *Subscription) bool { return s.running && s.object != current }) {
		// It arrived during this check, so running pods need another.
		e.proposed.raise()
	}
	return err
}

// findCurrent returns the version that the API server says is current. That is
// nil if no new pod needs it and the watch has delivered a later one anyway.
func (e *entry) findCurrent(ctx context.Context, candidate *Object, needed bool, began time.Time) (*Object, error) {
	if !candidate.exists() {
		if !needed {
			defer e.background.take(ctx)()
		}
		return e.fetch(ctx)
	}
	head, err := e.read(ctx, e.cache.client.GetMetadata)
	switch {
	case err != nil:
		return nil, err
	case head.Version == candidate.Version:
		return candidate, nil
	case !head.exists():
		return e.adopt(head, candidate), nil
	case head.uid == candidate.uid && older(candidate.Version, head.Version):
		// Superseded, but cleared: holding it back would let rapid updates starve readers.
		e.release(candidate, began)
	}
	switch latest := e.newest(); {
	case latest.Version == head.Version:
		return latest, nil
	case !needed && latest != candidate && older(head.Version, latest.Version):
		return nil, nil // The check that the watch asked for comes next.
	default:
		return e.fetch(ctx)
	}
}

func (e *entry) newest() *Object {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.latest
}

// fetch reads the whole object.
func (e *entry) fetch(ctx context.Context) (*Object, error) {
	before := e.newest()
	object, err := e.read(ctx, e.cache.client.Get)
	if err != nil {
		return nil, err
	}
	return e.adopt(object, before), nil
}

// adopt makes the answer of a read the latest version, unless the watch brought
// a later one meanwhile. Otherwise the read wins even with a lower version, as
// after a restore of etcd. It returns the one copy to keep of that version.
func (e *entry) adopt(object, before *Object) *Object {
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

// read makes one GET. An object that does not exist is no error.
func (e *entry) read(ctx context.Context, get func(context.Context, kube.Caller, spec.Ref) (runtime.Object, error)) (*Object, error) {
	// Even an absent object costs an entry and a watch.
	if err := e.reserve(demand{}, false); err != nil {
		return nil, err
	}
	m := meter{entry: e}
	var obj runtime.Object
	err := e.asIdentity(func(as kube.Caller) (err error) {
		obj, err = get(kube.WithMeter(ctx, m.count), as, e.ref)
		return err
	})
	object := &Object{}
	if err == nil {
		object, err = m.keep(obj)
	} else if kube.ReasonOf(err) == fault.Missing {
		err = nil
	}
	return object, e.outcome("get", m.explain(err))
}

// release hands a version to the running pods.
func (e *entry) release(object *Object, since time.Time) {
	e.notify(since, func(s *Subscription) bool {
		changed := s.object != object
		s.object = object
		return changed
	})
}

// admit hands a check's outcome to a new pod.
func (e *entry) admit(s *Subscription, current *Object, err error) error {
	if err != nil {
		return err
	}
	// A sibling's token may have made the request, but the pod needs its own.
	if !e.identity.Driver && s.subscriber.Token.usable(time.Now()) == nil {
		return e.noToken()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	s.running, s.object = true, current
	return nil
}
