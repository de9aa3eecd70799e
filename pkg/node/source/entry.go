package source

import (
	"context"
	"sync"
	"time"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/budget"
)

// entry is one object as one identity sees it. Its watch loop only proposes
// versions; its check loop alone hands them to subscribers, one check at a
// time, which is why files never go backwards.
type entry struct {
	key
	cache *Cache
	claim *budget.Claim
	stop  context.CancelFunc
	// background is shared by the entries of a namespace.
	background *slots

	// asked starts a check even during an outage; proposed does not.
	asked, proposed signal
	rewatch         signal

	mu            sync.Mutex
	subscriptions map[*Subscription]struct{}
	waiters       []waiter
	// latest is the newest version seen. Subscribers may not be cleared for it.
	latest             *Object
	checkErr, watchErr error
	// held covers the largest version that was kept, and wanted also what is arriving.
	held, wanted demand
	// lastOutage is when the API server last failed this entry.
	lastOutage time.Time
}

// waiter is a new pod's Confirm.
type waiter struct {
	subscription *Subscription
	answer       chan<- error
}

// signal wakes a loop. Any number raised while it is busy count as one.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (s signal) clear() {
	select {
	case <-s:
	default:
	}
}

func newEntry(c *Cache, k key) *entry {
	ctx, stop := context.WithCancel(context.Background())
	e := &entry{
		key: k, cache: c, claim: c.budget.Claim(k.identity.Namespace), stop: stop, background: c.slotsFor(k.identity.Namespace),
		asked: make(signal, 1), proposed: make(signal, 1), rewatch: make(signal, 1),
		subscriptions: map[*Subscription]struct{}{},
	}
	go e.checkLoop(ctx)
	return e
}

// any reports whether some subscription satisfies test.
func (e *entry) any(test func(*Subscription) bool) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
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
	changed := (*field == nil) != (err == nil) || fault.ReasonOf(*field) != fault.ReasonOf(err)
	*field = err
	e.mu.Unlock()
	if changed {
		e.notify(time.Now(), func(*Subscription) bool { return true })
	}
	return changed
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
