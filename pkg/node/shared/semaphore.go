package shared

import "context"

// Semaphore admits as many holders as its capacity, in order of arrival.
type Semaphore chan struct{}

// Enter waits for a turn.
func (s Semaphore) Enter(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// TryEnter takes a turn only if one is free.
func (s Semaphore) TryEnter() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

// Leave ends a turn.
func (s Semaphore) Leave() { <-s }

// With runs work in one turn.
func (s Semaphore) With(ctx context.Context, work func() error) error {
	if err := s.Enter(ctx); err != nil {
		return err
	}
	defer s.Leave()
	return work()
}
