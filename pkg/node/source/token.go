package source

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/kube"
)

// Token holds one pod's ServiceAccount token. The zero value holds none.
type Token struct {
	current atomic.Pointer[credential]
}

type credential struct {
	value    string
	received time.Time
	// retryAt is when a rejected token may be used again, in Unix nanoseconds.
	retryAt atomic.Int64
}

// Set stores the token that kubelet sent at a given time. A token that the API
// server rejected is not used again until kubelet sends one anew, since each
// 401 makes the server retire the connection that all pods share.
func (t *Token) Set(value string, received time.Time) {
	if value != "" {
		t.current.Store(&credential{value: value, received: received})
	}
}

func (t *Token) usable(now time.Time) *credential {
	if c := t.current.Load(); c != nil && now.UnixNano() >= c.retryAt.Load() {
		return c
	}
	return nil
}

func needsToken(err error) bool { return fault.Has(err, fault.Unauthorized) }

// asIdentity makes a request as the entry's identity. Any of its pods' tokens
// will do, so an entry outlives the pod that started it. The one that kubelet
// sent last is tried first, as the likeliest to belong to a living pod.
func (e *entry) asIdentity(request func(kube.Caller) error) error {
	if e.identity.Driver {
		return request(kube.AsDriver())
	}
	for {
		c := e.newestCredential()
		if c == nil {
			return e.noToken()
		}
		err := request(kube.AsToken(c.value))
		if err == nil || kube.ReasonOf(err) != fault.Unauthorized {
			return err
		}
		if e.serverMayBeStarting() {
			c.retryAt.Store(time.Now().Add(2 * outageRetry).UnixNano())
		} else {
			c.retryAt.Store(math.MaxInt64)
		}
	}
}

func (e *entry) newestCredential() (newest *credential) {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	for s := range e.subscriptions {
		if c := s.subscriber.Token.usable(now); c != nil && (newest == nil || c.received.After(newest.received)) {
			newest = c
		}
	}
	return newest
}
