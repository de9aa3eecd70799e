//go:build linux

package kube

import (
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Each wait is one to two times its figure, so that nodes do not move in step.
const (
	// linkRetry is the time between probes of an API server that is away.
	linkRetry = 400 * time.Millisecond
	// maxRetryAfter is the most of a Retry-After that is honoured.
	maxRetryAfter = 12 * time.Second
)

// Breaker keeps a node gentle on an API server in trouble. After a failure it
// lets one request through at a time, however many want to retry, until one
// succeeds. Requests that a new pod waits for do not ask it.
type Breaker struct {
	maxDelay time.Duration

	mu        sync.Mutex
	err       error
	delay     time.Duration
	nextProbe time.Time
}

// NewBreaker returns a Breaker whose delay between probes doubles up to maxDelay.
func NewBreaker(maxDelay time.Duration) *Breaker { return &Breaker{maxDelay: maxDelay} }

// Admit returns nil if a request may be sent now, and else the last failure.
func (b *Breaker) Admit() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err == nil || time.Now().Before(b.nextProbe) {
		return b.err
	}
	b.delay = min(2*b.delay, b.maxDelay)
	b.nextProbe = time.Now().Add(wait.Jitter(b.delay, 1))
	return nil
}

// Fail notes a failure, and any Retry-After that came with it.
func (b *Breaker) Fail(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err == nil {
		b.delay = linkRetry
		b.nextProbe = time.Now().Add(wait.Jitter(b.delay, 1))
	}
	if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
		if due := time.Now().Add(min(time.Duration(seconds)*time.Second, maxRetryAfter)); due.After(b.nextProbe) {
			b.nextProbe = due
		}
	}
	b.err = err
}

// Succeed lets every request through again.
func (b *Breaker) Succeed() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.err = nil
}
