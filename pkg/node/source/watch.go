package source

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/kube"
)

const (
	// watchDelay keeps a new watch's requests out of the way of the publish that
	// caused it. The list makes up for the gap.
	watchDelay = 5 * time.Millisecond
	// A watch lives for one to two times this long, as a Reflector's does.
	watchLifetime = 5 * time.Minute
	// soundAfter is when a silent new watch counts as working. A server can
	// accept a watch and then send only an error.
	soundAfter = 200 * time.Millisecond
	// steadyAfter is when a watch has lasted long enough to end the back-off.
	steadyAfter = 10 * time.Second
)

// watchLoop lists the object and keeps one watch open. It is not a Reflector,
// which would hide a 401 or 403 behind old data and retry on its own schedule.
func (e *entry) watchLoop(ctx context.Context) {
	retry := retry{pacer: &e.cache.pacer}
	var version string
	for {
		e.rewatch.clear()
		var err error
		var lasted time.Duration
		if version == "" {
			version, err = e.list(ctx)
		}
		if err == nil {
			version, lasted, err = e.watch(ctx, version)
		}
		if lasted > steadyAfter {
			retry.reset()
		}
		switch {
		case ctx.Err() != nil:
			return
		case err == nil && lasted >= watchLifetime:
			continue
		case err == nil:
			e.noteOutage() // A server that shuts down ends its watches cleanly.
		case apierrors.IsResourceExpired(err) || apierrors.IsGone(err):
			version, err = "", nil
		default:
			version = ""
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

// list proposes the object as the server's cache has it, and returns where to
// watch from. That it may be stale is harmless, since a check comes first.
func (e *entry) list(ctx context.Context) (version string, err error) {
	defer e.background.take(ctx)()
	m := meter{entry: e}
	var obj runtime.Object
	err = e.asIdentity(func(as kube.Caller) (err error) {
		obj, version, err = e.cache.client.List(kube.WithMeter(ctx, m.count), as, e.ref)
		return err
	})
	object := &Object{}
	if err == nil && obj != nil {
		object, err = m.keep(obj)
	}
	if err == nil {
		e.propose(object)
	}
	return version, e.outcome("list", m.explain(err))
}

// watch follows the object until the watch ends, and returns where to resume.
func (e *entry) watch(ctx context.Context, version string) (next string, lasted time.Duration, err error) {
	lifetime := wait.Jitter(watchLifetime, 1)
	// The deadline is for a server that never ends the watch.
	ctx, cancel := context.WithTimeout(ctx, lifetime+time.Minute)
	defer cancel()
	m := &meter{entry: e}
	var w watch.Interface
	done := e.background.take(ctx)
	err = e.asIdentity(func(as kube.Caller) (err error) {
		w, err = e.cache.client.Watch(kube.WithMeter(ctx, m.count), as, e.ref, version, lifetime)
		return err
	})
	done()
	if err = e.outcome("watch", err); err != nil {
		return "", 0, err
	}
	defer w.Stop()
	e.cache.watches.Inc()
	defer e.cache.watches.Dec()

	opened := time.Now()
	if next, err = e.receive(w, m, version); err != nil {
		err = e.outcome("watch", m.explain(err))
	}
	return next, time.Since(opened), err
}

// receive proposes each version that a watch sends, and returns the last.
func (e *entry) receive(w watch.Interface, m *meter, version string) (string, error) {
	sound := time.After(soundAfter)
	for {
		select {
		case <-sound:
			e.setErr(&e.watchErr, nil)
		case event, open := <-w.ResultChan():
			if !open {
				return version, nil
			}
			if event.Type == watch.Error {
				return "", apierrors.FromObject(event.Object)
			}
			object, err := m.keep(event.Object)
			if err != nil {
				return "", err
			}
			version = object.Version
			if event.Type == watch.Deleted {
				object = &Object{}
			}
			if event.Type != watch.Bookmark {
				e.propose(object)
			}
		}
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
