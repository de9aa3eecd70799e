package fakeapi

import (
	"context"
	"sync"
	"time"
)

type faults struct {
	code      int
	codeFor   func(Request) bool // nil for every request
	delay     time.Duration
	stalledAt *snapshot     // the watch cache, while it is stuck
	blackHole chan struct{} // closed when the network returns
	holds     []*Hold

	noStreamingLists bool
}

// Heal ends the faults of Down, BlackHole, Fail, FailSome, Slow and StallWatches.
func (s *Server) Heal() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults.code, s.faults.delay, s.faults.stalledAt = 0, 0, nil
	s.endBlackHole()
	for w := range s.watchers {
		w.notify()
	}
	return s.listen()
}

// Fail ends every watch and answers every request with the HTTP status code.
func (s *Server) Fail(code int) {
	s.FailSome(code, nil)
	s.EndWatches()
}

// FailSome answers the requests that match with the HTTP status code. The server stays ready.
func (s *Server) FailSome(code int, matches func(Request) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults.code, s.faults.codeFor = code, matches
}

// Backup returns a function that takes every object and the revision back to
// what they are now, as a restore of etcd does. Call that while the server is down.
func (s *Server) Backup() (restore func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	saved := s.store.clone()
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.store = store{snapshot: *saved, compacted: saved.version}
	}
}

// Slow delays every answer.
func (s *Server) Slow(delay time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults.delay = delay
}

// StallWatches sticks the watch cache. Watches stay open and silent, and reads
// at resourceVersion 0 see the objects as they are now. Other reads are current.
func (s *Server) StallWatches() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults.stalledAt = s.store.clone()
}

// EndWatches closes every watch without an error, as its time-out does.
func (s *Server) EndWatches() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.watchers {
		w.end()
	}
}

// ExpireWatches forgets all history, which also frees a stuck watch cache. Open
// watches end with 410, as do those that resume from an earlier version.
func (s *Server) ExpireWatches() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.store.history, s.store.compacted, s.faults.stalledAt = nil, s.store.version, nil
	for w := range s.watchers {
		w.end(expired())
	}
}

// RefuseStreamingLists makes the server refuse sendInitialEvents, as Kubernetes 1.33 does.
func (s *Server) RefuseStreamingLists() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults.noStreamingLists = true
}

// Hold is an answer that the server has decided but not sent.
type Hold struct {
	// Caught is closed once a request has matched.
	Caught <-chan struct{}
	// Release sends the answer. It may be called at any time, and again.
	Release func()

	matches          func(Request) bool
	caught, released chan struct{}
}

// HoldNext holds back the answer to the next request that matches.
func (s *Server) HoldNext(matches func(Request) bool) *Hold {
	h := &Hold{matches: matches, caught: make(chan struct{}), released: make(chan struct{})}
	h.Caught, h.Release = h.caught, sync.OnceFunc(func() { close(h.released) })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults.holds = append(s.faults.holds, h)
	return h
}

// waitFor returns a function that waits until the answer to r may be sent.
func (f *faults) waitFor(r Request) func(context.Context) {
	for i, h := range f.holds {
		if h.matches(r) {
			f.holds = append(f.holds[:i], f.holds[i+1:]...)
			close(h.caught)
			return func(ctx context.Context) { receive(ctx, h.released) }
		}
	}
	due := time.After(f.delay)
	return func(ctx context.Context) { receive(ctx, due) }
}

func receive[T any](ctx context.Context, from <-chan T) {
	select {
	case <-from:
	case <-ctx.Done():
	}
}
