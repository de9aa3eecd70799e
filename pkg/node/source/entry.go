//go:build linux

package source

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/budget"
	"github.com/keymount/keymount/pkg/node/kube"
)

// entry is one object as one identity sees it. Its Reflector only proposes
// versions, and checks run one at a time, which is why files never go backwards.
type entry struct {
	key
	cache *Cache
	claim *budget.Claim
	// ctx ends with the last subscription.
	ctx   context.Context
	close func()
	// slots are the namespace's, and throttle is the identity's.
	slots    *slots
	throttle *kube.Breaker
	// These are whether the last check, and the feed's last request, got a 403
	// from a server that was ready. A grant may allow only one of the two.
	checkRefused, feedRefused atomic.Bool
	feed                      *feed
	// watched is whether the feed has ever opened a watch.
	watched bool
	// streamed counts the bytes of the watch event that is arriving.
	streamed meter

	// Only the goroutine of the checks uses these.
	retry    backoff
	watching bool
	// errKept is whether the last check succeeded and left checkErr to the next.
	errKept bool

	mu            sync.Mutex
	subscriptions map[*Subscription]struct{}
	waiters       []waiter
	// checking is whether the goroutine of the checks runs, and due whether it has another to make.
	checking, due bool
	timer         *time.Timer
	// latest is the newest version seen. Subscribers may not have been given it.
	latest             *Object
	checkErr, watchErr error
	// held covers the largest version that was kept, and wanted also what is arriving.
	held, wanted demand
	// heldBytes is the claim that goes with held.
	heldBytes int64
}

// waiter is a new pod's Confirm.
type waiter struct {
	subscription *Subscription
	answer       chan<- error
}

func newEntry(c *Cache, k key) *entry {
	ctx, cancel := context.WithCancel(context.Background())
	slots, dropSlots := c.slots.Get(k.identity.Namespace, newSlots)
	throttle, dropThrottle := c.throttles.Get(k.identity, newThrottle)
	e := &entry{
		key: k, cache: c, claim: c.budget.Claim(k.identity.Namespace), ctx: ctx, slots: slots, throttle: throttle,
		subscriptions: map[*Subscription]struct{}{},
	}
	e.feed, e.streamed.entry = newFeed(e), e
	e.close = func() {
		cancel()
		e.checkAfter(0)
		dropSlots()
		dropThrottle()
		e.claim.Release()
	}
	return e
}

// any reports whether some subscription satisfies test. The caller holds e.mu.
func (e *entry) any(test func(*Subscription) bool) bool {
	for s := range e.subscriptions {
		if test(s) {
			return true
		}
	}
	return false
}

// setErr stores the check's or the watch's error, and reports whether its
// reason changed, in which case it tells the subscribers.
func (e *entry) setErr(field *error, err error) bool {
	e.mu.Lock()
	changed := !sameReason(*field, err)
	*field = err
	e.mu.Unlock()
	if changed {
		e.notify(time.Now(), func(*Subscription) bool { return true })
	}
	return changed
}

func sameReason(a, b error) bool {
	return (a == nil) == (b == nil) && fault.ReasonOf(a) == fault.ReasonOf(b)
}

// notify calls Notify for each running subscription that pick, called under the
// lock, selects.
func (e *entry) notify(since time.Time, pick func(*Subscription) bool) {
	var picked []*Subscriber
	e.mu.Lock()
	for s := range e.subscriptions {
		if s.running && pick(s) {
			picked = append(picked, s.subscriber)
		}
	}
	e.mu.Unlock()
	for _, subscriber := range picked {
		subscriber.Notify(since)
	}
}
