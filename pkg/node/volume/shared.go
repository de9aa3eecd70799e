//go:build linux

package volume

import (
	"context"
	"runtime"
	"sync"
)

// shared is a map whose values live for as long as someone holds them.
type shared[K comparable, V any] struct {
	mu    sync.Mutex
	items map[K]*sharedItem[V]
}

type sharedItem[V any] struct {
	value   *V
	holders int
}

// get returns the value for key, made by create if nobody holds one. The last
// release drops it, and calls its close method if it has one.
func (s *shared[K, V]) get(key K, create func() *V) (value *V, release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	item := s.items[key]
	if item == nil {
		if s.items == nil {
			s.items = map[K]*sharedItem[V]{}
		}
		item = &sharedItem[V]{value: create()}
		s.items[key] = item
	}
	item.holders++
	return item.value, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if item.holders--; item.holders == 0 {
			delete(s.items, key)
			if closer, ok := any(item.value).(interface{ close() }); ok {
				closer.close()
			}
		}
	}
}

// semaphore admits as many holders as its capacity, in order of arrival.
type semaphore chan struct{}

func (s semaphore) acquire(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s semaphore) release() { <-s }

// with runs work as one holder.
func (s semaphore) with(ctx context.Context, work func() error) error {
	if err := s.acquire(ctx); err != nil {
		return err
	}
	defer s.release()
	return work()
}

// tenant bounds the parsing, rendering and writing that one namespace does at
// once, and so the processor time and working memory it can take from others.
// New pods have turns of their own, so they never queue behind updates.
type tenant struct {
	publishes, updates semaphore
}

func newTenant() *tenant {
	turns := min(max(runtime.GOMAXPROCS(0)/2, 2), 4)
	return &tenant{publishes: make(semaphore, turns), updates: make(semaphore, turns)}
}
