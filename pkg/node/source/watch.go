//go:build linux

package source

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/keymount/keymount/pkg/content/access"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/kube"
)

// This file is an entry's side of its feed.

func (e *entry) list(ctx context.Context) (list runtime.Object, err error) {
	err = e.request("list", e.slots.background, false, func(as kube.Caller) (err error) {
		m := meter{entry: e}
		list, err = e.cache.client.List(kube.WithMeter(ctx, m.count), as, e.ref)
		return m.explain(err)
	})
	return list, err
}

func (e *entry) watch(ctx context.Context, options metav1.ListOptions) (w watch.Interface, err error) {
	e.streamed.bytes.Store(0)
	err = e.request("watch", e.slots.background, false, func(as kube.Caller) (err error) {
		w, err = e.cache.client.Watch(kube.WithMeter(ctx, e.streamed.count), as, e.ref, options)
		return err
	})
	if err != nil {
		return nil, err
	}
	if e.watched {
		// The last watch may have stalled, and the server's cache with it.
		e.askForCheck()
	}
	e.watched = true
	e.cache.watches.Inc()
	return afterStop(w, e.cache.watches.Dec), nil
}

func (e *entry) watchFailed(err error) {
	if e.setErr(&e.watchErr, err) && fault.ReasonOf(err) == fault.Forbidden {
		e.askForCheck() // Find out whether reading is forbidden too.
	}
}

func (e *entry) Add(obj any) error { return e.Update(obj) }

// Update never fails, since the Reflector would list again at once. A check meets
// the same error, reports it and backs off.
func (e *entry) Update(obj any) error {
	if object, err := e.streamed.keep(obj); err == nil {
		e.propose(object)
	} else {
		e.askForCheck()
	}
	return nil
}

func (e *entry) Delete(any) error {
	e.streamed.bytes.Store(0)
	e.propose(&Object{})
	return nil
}

func (e *entry) Replace(objs []any, _ string) error {
	if len(objs) == 0 {
		return e.Delete(nil)
	}
	return e.Update(objs[0])
}

func (e *entry) Bookmark(string) error {
	e.streamed.bytes.Store(0)
	return nil
}

func (*entry) Resync() error { return nil }

// propose takes in what the server's cache holds. Only a later version of an
// object that exists is believed. A check settles any other difference, since
// that cache can lag, and absence has no version to order by.
func (e *entry) propose(object *Object) {
	e.mu.Lock()
	later := older(e.latest.Version, object.Version)
	unchecked := later && e.identity.Reader == access.Node
	if object.Version != e.latest.Version && !unchecked {
		e.checkSoon()
	}
	if later {
		e.latest = object
	}
	e.mu.Unlock()
	if unchecked {
		e.handOut(object, time.Now())
	}
}
