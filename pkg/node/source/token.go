//go:build linux

package source

import (
	"sync/atomic"
	"time"
)

// Token holds one pod's ServiceAccount token. The zero value holds none.
type Token struct {
	current atomic.Pointer[credential]
}

type credential struct {
	value    string
	received time.Time
	rejected atomic.Bool
}

// Set stores the token that kubelet sent at a given time. A token that the API
// server rejected is not used again until kubelet sends one anew, since each
// 401 makes the server retire the connection that all pods share.
func (t *Token) Set(value string, received time.Time) {
	if value != "" {
		t.current.Store(&credential{value: value, received: received})
	}
}

func (t *Token) usable() *credential {
	if c := t.current.Load(); c != nil && !c.rejected.Load() {
		return c
	}
	return nil
}

// newestCredential picks a token for the entry. Any of its pods' will do, so an
// entry outlives the pod that started it. The one that kubelet sent last is the
// likeliest to belong to a living pod.
func (e *entry) newestCredential() (newest *credential) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for s := range e.subscriptions {
		if c := s.subscriber.Token.usable(); c != nil && (newest == nil || c.received.After(newest.received)) {
			newest = c
		}
	}
	return newest
}
