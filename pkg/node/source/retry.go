package source

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keymount/keymount/pkg/fault"
)

// Each wait is one to two times its figure, so that nodes do not move in step.
const (
	firstRetry  = 50 * time.Millisecond
	outageRetry = 500 * time.Millisecond
	// refusedRetry is where the wait ends up for what time is unlikely to cure,
	// such as a 403.
	refusedRetry = 12 * time.Second
)

// startUp is how long after an outage a 401 or 403 counts as part of it. An API
// server that is starting refuses everyone until it has loaded its RBAC rules.
const startUp = 15 * time.Second

func (e *entry) noteOutage() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.lastOutage = time.Now()
}

func (e *entry) serverMayBeStarting() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return time.Since(e.lastOutage) < startUp
}

// slots bounds how many requests that no pod waits for one namespace opens at
// once. After a restart each could otherwise dial a connection of its own.
type slots struct {
	free    chan struct{}
	entries int // Guarded by Cache.mu.
}

const backgroundRequests = 8

// take waits for a slot, and returns the function that frees it. If ctx ends
// first, the request that follows fails anyway.
func (s *slots) take(ctx context.Context) (done func()) {
	select {
	case s.free <- struct{}{}:
		return func() { <-s.free }
	case <-ctx.Done():
		return func() {}
	}
}

// pacer keeps a node gentle on an API server in trouble: however many objects
// it follows, about one retry a second goes out until one is answered. A new
// pod's requests are never held back.
type pacer struct {
	answers atomic.Uint64

	mu        sync.Mutex
	nextProbe time.Time
}

func (p *pacer) mayProbe() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if now.Before(p.nextProbe) {
		return false
	}
	p.nextProbe = now.Add(wait.Jitter(outageRetry, 1))
	return true
}

// retry is one loop's back-off.
type retry struct {
	pacer *pacer
	delay time.Duration
}

func (r *retry) reset() { r.delay = 0 }

// wait returns when it is time to try again after err, which is nil for a
// watch that ended early, or when a signal is raised. It returns false once ctx ends.
func (r *retry) wait(ctx context.Context, err error, first, second signal) bool {
	outage := fault.ReasonOf(err) == fault.Unavailable
	if outage || err == nil {
		r.delay = min(max(2*r.delay, firstRetry), outageRetry)
	} else {
		r.delay = min(max(2*r.delay, outageRetry), refusedRetry)
	}
	delay := r.delay
	if seconds, asked := apierrors.SuggestsClientDelay(err); outage && asked {
		delay = max(delay, min(time.Duration(seconds)*time.Second, refusedRetry))
	}
	answers := r.pacer.answers.Load()
	for {
		select {
		case <-ctx.Done():
			return false
		case <-first:
			return true
		case <-second:
			return true
		case <-time.After(wait.Jitter(delay, 1)):
		}
		if !outage || r.pacer.answers.Load() != answers || r.pacer.mayProbe() {
			return true
		}
		delay = outageRetry
	}
}
