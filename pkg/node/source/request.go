//go:build linux

package source

import (
	"errors"
	"time"

	"github.com/keymount/keymount/pkg/content/access"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/kube"
	"github.com/keymount/keymount/pkg/node/shared"
)

// slots bound the requests that one namespace has under way.
type slots struct {
	// reads lets every object of one volume load in one round trip.
	reads shared.Semaphore
	// background is for what no pod waits for. After a restart each of those
	// could otherwise dial a connection of its own.
	background shared.Semaphore
}

func newSlots() *slots {
	return &slots{make(shared.Semaphore, spec.MaxObjects), make(shared.Semaphore, 8)}
}

func newThrottle() *kube.Breaker { return kube.NewBreaker(4 * time.Second) }

// request sends one request as the entry's identity, and returns an error that
// tells the user what to do. An urgent one, which a new pod waits for, is sent
// even to a server in trouble.
func (e *entry) request(verb string, slot shared.Semaphore, urgent bool, send func(kube.Caller) error) error {
	refused := &e.feedRefused
	if verb == "get" {
		refused = &e.checkRefused
	}
	return slot.With(e.ctx, func() error {
		for {
			as, credential := kube.Caller{Reader: e.identity.Reader}, e.newestCredential()
			if as.Reader == access.Pod {
				if credential == nil {
					return e.noToken()
				}
				as.Token = credential.value
			}
			err := paced(e.cache.client, e.throttle, urgent, func() error { return e.sendToReadyServer(as, refused.Load(), send) })
			reason := kube.ReasonOf(err)
			refused.Store(reason == fault.Forbidden)
			if as.Reader == access.Node && reason == fault.Unauthorized {
				e.throttle.Fail(err) // There is no other credential to try.
			}
			if as.Reader != access.Pod || reason != fault.Unauthorized {
				return e.explain(verb, err)
			}
			credential.rejected.Store(true)
		}
	})
}

// paced calls send, unless the server is away or is throttling this identity.
// Its error wraps no network error: a Reflector would take that as a reason to
// resume its watch, from a version that a restored etcd has not reached.
func paced(client *kube.Client, throttle *kube.Breaker, urgent bool, send func() error) error {
	if !urgent {
		if err := throttle.Admit(); err != nil {
			return err
		}
		if err := client.Link.Admit(); err != nil {
			return errors.New(err.Error())
		}
	}
	err := send()
	switch {
	case kube.Throttled(err):
		throttle.Fail(err)
	case err == nil || kube.ReasonOf(err) != fault.Unavailable:
		throttle.Succeed()
	case fault.ReasonOf(err) == fault.Internal:
		return errors.New(err.Error())
	}
	return err
}

// sendToReadyServer believes a new 401 or 403 only if it is repeated by a server
// that has finished starting. The node's 401 needs no proof: it clears no volume
// and rests no token, and /readyz would reject the node too, as if all were down.
func (e *entry) sendToReadyServer(as kube.Caller, refusedBefore bool, send func(kube.Caller) error) error {
	err := send(as)
	reason := kube.ReasonOf(err)
	if doubted := reason == fault.Unauthorized && as.Reader != access.Node || reason == fault.Forbidden && !refusedBefore; !doubted {
		return err
	}
	if notReady := e.cache.client.Ready(e.ctx, as); notReady != nil {
		return errors.New(notReady.Error() + ", and answered: " + err.Error())
	}
	return send(as)
}
