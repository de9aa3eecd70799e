package source

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/kube"
)

const (
	// A watch lives for one to two times this long, as a Reflector's does.
	watchLifetime = 5 * time.Minute
	// settleAfter is how long a new watch gets to send the object's state. It
	// sends nothing for an object that is gone.
	settleAfter = time.Second
	// anyVersion starts a watch with the state in the server's cache. That may
	// be stale, which is harmless: a watch only proposes.
	anyVersion = "0"
)

// watchLoop keeps one watch open. It is not a Reflector, which would also list,
// hide a 401 or 403 behind old data, and retry on a schedule of its own.
func (e *entry) watchLoop(ctx context.Context) {
	retry := retry{pacer: &e.cache.pacer}
	version := anyVersion
	for {
		began := time.Now()
		e.rewatch.clear()
		next, err := e.watch(ctx, version, wait.Jitter(watchLifetime, 1))
		if ctx.Err() != nil {
			return
		}
		lasted := time.Since(began)
		if lasted > 10*time.Second && next != anyVersion {
			retry.reset()
		}
		switch version = next; {
		case err == nil && lasted >= watchLifetime:
			continue
		case err == nil:
			e.noteOutage() // A server that shuts down ends its watches cleanly.
		case apierrors.IsResourceExpired(err) || apierrors.IsGone(err):
			version, err = anyVersion, nil
		case err != nil:
			version = anyVersion
			if e.setErr(&e.watchErr, err) && fault.ReasonOf(err) == fault.Forbidden {
				// Find out whether reading is forbidden too.
				e.proposed.raise()
			}
		}
		if !retry.wait(ctx, err, e.rewatch, nil) {
			return
		}
	}
}

// watch follows the object until the watch ends, and returns where to resume.
func (e *entry) watch(ctx context.Context, version string, lifetime time.Duration) (string, error) {
	// The deadline is for a server that never ends the watch.
	ctx, cancel := context.WithTimeout(ctx, lifetime+time.Minute)
	defer cancel()
	m := meter{entry: e}
	var w watch.Interface
	done := e.background.take(ctx)
	err := e.asIdentity(func(as kube.Caller) (err error) {
		w, err = e.cache.client.Watch(kube.WithMeter(ctx, m.count), as, e.ref, version, lifetime)
		return err
	})
	done()
	if err = e.outcome("watch", err); err != nil {
		return version, err
	}
	defer w.Stop()
	e.cache.watches.Inc()
	defer e.cache.watches.Dec()

	var settle <-chan time.Time
	if version == anyVersion {
		settle = time.After(settleAfter)
	}
	for {
		select {
		case <-settle:
			e.propose(&Object{})
		case event, open := <-w.ResultChan():
			if !open || errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return version, nil
			}
			if event.Type == watch.Error {
				return version, e.outcome("watch", m.explain(apierrors.FromObject(event.Object)))
			}
			object, err := m.keep(event.Object)
			if err != nil {
				return version, e.outcome("watch", err)
			}
			version = object.Version
			switch {
			case event.Type == watch.Deleted, event.Type == watch.Bookmark && settle != nil:
				e.propose(&Object{})
			case event.Type != watch.Bookmark:
				e.propose(object)
			}
		}
		settle = nil
		e.setErr(&e.watchErr, nil)
	}
}

// propose asks for a check if the watch disagrees with the latest version.
// Absence is left for the check to establish, since it has no version to order by.
func (e *entry) propose(object *Object) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if object.Version == e.latest.Version {
		return
	}
	if object.exists() && !older(object.Version, e.latest.Version) {
		e.latest = object
	}
	e.proposed.raise()
}
