//go:build linux

// Package source keeps the objects that volumes are made of current, and
// enforces the freshness rule:
//
//   - A new pod gets an object only after a request, begun after its publish
//     and made as its identity, shows that it may read the object and which
//     version is current.
//   - A running pod gets a version only after an access check begun after that
//     version arrived, because an open watch is never authorized again. The
//     node needs no such check: a pod's spec is its authority, and cannot change.
//
// There is one entry, with one Reflector, per identity and object.
package source

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/keymount/keymount/pkg/content/access"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/budget"
	"github.com/keymount/keymount/pkg/node/kube"
	"github.com/keymount/keymount/pkg/node/shared"
)

// Identity is who objects are read as.
type Identity struct {
	// Namespace is the pod's, and pays for the memory.
	Namespace string
	Reader    access.Reader
	// ServiceAccount is set only if the Reader is the pod.
	ServiceAccount string
}

type key struct {
	identity Identity
	ref      spec.Ref
}

// Cache holds the objects that the node's volumes use.
type Cache struct {
	client  *kube.Client
	budget  *budget.Budget
	watches prometheus.Gauge

	slots     shared.Map[string, slots]
	throttles shared.Map[Identity, kube.Breaker]

	mu      sync.Mutex
	entries map[key]*entry
}

// NewCache returns an empty cache.
func NewCache(client *kube.Client, memory *budget.Budget, watches prometheus.Gauge) *Cache {
	return &Cache{client: client, budget: memory, watches: watches, entries: map[key]*entry{}}
}

// Subscriber is one volume's side of its subscriptions.
type Subscriber struct {
	Token *Token
	// Notify is called, with no lock held, after the State of a subscription
	// changed. It is given the time of the cause and must not block.
	Notify func(since time.Time)
	// Once is for a volume that takes no updates, and so needs no watch.
	Once bool
	// Recheck asks for an access check every minute, even when idle.
	Recheck bool
}

// Subscription is one volume's view of one object. It shows nothing until
// Confirm or Resume is called.
type Subscription struct {
	entry      *entry
	subscriber *Subscriber

	// Guarded by entry.mu.
	running bool
	object  *Object
}

// Subscribe makes no request. Close must be called.
func (c *Cache) Subscribe(identity Identity, ref spec.Ref, subscriber *Subscriber) *Subscription {
	c.mu.Lock()
	defer c.mu.Unlock()
	k := key{identity, ref}
	e := c.entries[k]
	if e == nil {
		e = newEntry(c, k)
		c.entries[k] = e
	}
	s := &Subscription{entry: e, subscriber: subscriber}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.subscriptions[s] = struct{}{}
	return s
}

// Close ends the subscription. The last one takes the watch and the data with it.
func (s *Subscription) Close() {
	e := s.entry
	e.cache.mu.Lock()
	defer e.cache.mu.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.subscriptions, s)
	if len(e.subscriptions) == 0 {
		delete(e.cache.entries, e.key)
		e.close()
	}
}

// Confirm gets every subscription its object's current version, as a new pod
// needs, and returns what went wrong with each. The objects load concurrently,
// and calls that wait at the same time share one request.
func Confirm(ctx context.Context, subscriptions []*Subscription) []error {
	answers := make([]chan error, len(subscriptions))
	for i, s := range subscriptions {
		answers[i] = make(chan error, 1)
		s.entry.mu.Lock()
		s.entry.waiters = append(s.entry.waiters, waiter{s, answers[i]})
		s.entry.checkSoon()
		s.entry.mu.Unlock()
	}
	var errs []error
	for _, answer := range answers {
		select {
		case <-ctx.Done():
			return []error{ctx.Err()}
		case err := <-answer:
			if err != nil {
				errs = append(errs, err)
			}
		}
	}
	return errs
}

// Resume follows the object for a pod that is already running, without waiting.
// Calling it again retries at once with a token that was renewed.
func (s *Subscription) Resume() {
	e := s.entry
	e.mu.Lock()
	defer e.mu.Unlock()
	if !s.running || fault.Has(e.checkErr, fault.Unauthorized) || fault.Has(e.watchErr, fault.Unauthorized) {
		e.checkSoon()
		e.feed.hurry()
	}
	s.running = true
}

// State is what a subscriber may use now.
type State struct {
	// Object is nil until the subscriber is given its first version.
	Object *Object
	// Err is why the last access check failed. Object is the last good version.
	Err error
	// WatchErr is why changes will not be noticed.
	WatchErr error
}

// State returns the subscription's state.
func (s *Subscription) State() State {
	e := s.entry
	e.mu.Lock()
	defer e.mu.Unlock()
	state := State{Object: s.object, Err: e.checkErr, WatchErr: e.watchErr}
	if (e.identity.Reader == access.Node || e.ref.Kind == spec.Service) && fault.Has(state.Err, fault.Forbidden) {
		// Nobody can revoke what a pod's spec names, or a Service, so this must not clear a volume.
		state.Err = fault.Errorf(fault.Unavailable, "%w", state.Err)
	}
	return state
}
