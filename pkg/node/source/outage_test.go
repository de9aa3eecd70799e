//go:build linux

package source

import (
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/content/access"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/test/fakeapi"
)

func TestStartingServerRevokesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		down, starting time.Duration
		code           int
	}{
		"403 after an outage":     {25 * time.Second, 3 * time.Second, http.StatusForbidden},
		"401 after an outage":     {25 * time.Second, 3 * time.Second, http.StatusUnauthorized},
		"a start of five minutes": {time.Second, 5 * time.Minute, http.StatusForbidden},
		"no outage was seen":      {0, 3 * time.Second, http.StatusForbidden},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				readers := slices.Concat(w.running(access.Pod, "a", dozens), w.running(access.Pod, "b", dozens))
				if c.down > 0 {
					w.api.Down()
					w.pass(c.down)
					w.heal()
				}
				w.api.Fail(c.code)
				w.pass(c.starting)
				w.setAll(readers, "2")
				w.heal()
				w.pass(2 * time.Second)
				w.fresh("2", readers...)
				for _, r := range readers {
					require.True(w, r.everFailed(fault.Unavailable))
					require.False(w, r.everFailed(fault.Forbidden) || r.everFailed(fault.Unauthorized))
				}
			})
		})
	}
}

func TestRevocationRightAfterAWatchEndsIsForbidden(t *testing.T) {
	inWorld(t, func(w *world) {
		r := w.running(access.Pod, "a", 1)[0]
		w.api.EndWatches()
		w.fresh("1", r)
		w.api.Revoke(grant("a")...)
		w.set("a", "s0", "2")
		w.pass(0)
		require.Equal(w, fault.Forbidden, fault.ReasonOf(r.State().Err))
		require.False(w, r.everFailed(fault.Unavailable))
		require.Less(w, len(w.during(func() { w.pass(10 * time.Minute) })), 60)

		w.api.Grant(grant("a")...)
		w.pass(2 * refusedRetry)
		w.fresh("2", r)
	})
}

func TestOutageIsProbedOnceForTheNode(t *testing.T) {
	inWorld(t, func(w *world) {
		var readers []*reader
		for _, namespace := range []string{"a", "b", "c", "d"} {
			readers = append(readers, w.running(access.Pod, namespace, dozens)...)
		}
		w.api.Fail(http.StatusServiceUnavailable)
		w.pass(time.Second)
		require.LessOrEqual(w, len(w.during(func() { w.pass(20 * time.Second) })), 50)
		w.setAll(readers, "2")
		w.heal()
		w.pass(2 * time.Second)
		w.fresh("2", readers...)
	})
}

func TestThrottledNamespaceDelaysNoOther(t *testing.T) {
	eachReader(t, func(w *world, as access.Reader) {
		noisy, neighbour := w.running(as, "noisy", 64), w.running(as, "quiet", 1)
		throttle := func() {
			w.api.FailSome(http.StatusTooManyRequests, func(r fakeapi.Request) bool { return r.Namespace == "noisy" })
		}
		throttle()
		w.api.EndWatches()
		w.pass(time.Second)
		require.LessOrEqual(w, len(w.during(func() { w.pass(time.Minute) })), 20)

		w.api.Down()
		w.pass(2 * time.Second)
		w.heal()
		throttle()
		w.setAll(neighbour, "2")
		w.pass(2*time.Second - 1)
		w.fresh("2", neighbour...)

		w.heal()
		w.pass(10 * time.Second)
		w.fresh("1", noisy...)
	})
}

func TestRejectedTokenRestsUntilKubeletSendsOne(t *testing.T) {
	inWorld(t, func(w *world) {
		r := w.running(access.Pod, "a", 1)[0]
		w.api.ExpireToken(r.token.current.Load().value)
		w.set("a", "s0", "2")
		w.pass(0)
		require.ErrorContains(w, r.State().Err, "replace the pod")
		require.Empty(w, w.during(func() { w.pass(2 * time.Hour) }))

		r.token.Set(w.api.Token(fakeapi.ServiceAccount("a", "app")), time.Now())
		r.Resume()
		w.pass(time.Second)
		w.fresh("2", r)
	})
}

func TestRequestsOfOneNamespaceAreBounded(t *testing.T) {
	inWorld(t, func(w *world) {
		w.api.Slow(time.Second)
		var results []func() error
		started := w.during(func() {
			for i := range 300 {
				results = append(results, w.subscribe(access.Pod, "a", strconv.Itoa(i)).confirmAsync())
			}
		})
		require.Len(w, started, 64)
		began := time.Now()
		require.NoError(w, w.subscribe(access.Pod, "b", "s").confirm())
		require.Equal(w, time.Second, time.Since(began), "another namespace waits one round trip")
		for _, result := range results {
			require.NoError(w, result())
		}
	})
}

func TestRefusedWatchDoesNotMakeAStartingServerCredible(t *testing.T) {
	inWorld(t, func(w *world) {
		r := w.running(access.Pod, "a", 1)[0]
		w.api.Revoke(slices.DeleteFunc(grant("a"), func(rule fakeapi.Rule) bool { return rule.Verb == "get" })...)
		w.api.EndWatches()
		w.pass(30 * time.Second)
		require.NoError(w, r.State().Err)
		require.Equal(w, fault.Forbidden, fault.ReasonOf(r.State().WatchErr))

		w.api.Fail(http.StatusForbidden)
		for range 120 {
			w.pass(time.Second)
			require.False(w, fault.Has(r.State().Err, fault.Forbidden), "this would clear the volume")
		}
	})
}

func TestRejectedNodeDelaysNoGrant(t *testing.T) {
	inWorld(t, func(w *world) {
		asNode, granted := w.running(access.Node, "a", dozens), w.running(access.Pod, "b", 1)
		w.api.ExpireToken(w.nodeToken)
		w.api.EndWatches()
		w.pass(time.Second)
		requests := w.during(func() {
			for i := range 20 {
				w.setAll(granted, strconv.Itoa(i))
				w.fresh(strconv.Itoa(i), granted...)
				w.pass(time.Second)
			}
		})
		require.LessOrEqual(w, len(requests), 20+50)
		require.Equal(w, fault.Unavailable, fault.ReasonOf(asNode[0].State().WatchErr))
	})
}

func TestUnexpectedAnswersAreProbedOneAtATime(t *testing.T) {
	for _, code := range []int{http.StatusBadRequest, http.StatusRequestTimeout, http.StatusNotImplemented} {
		inWorld(t, func(w *world) {
			readers := w.running(access.Pod, "a", dozens)
			w.api.Fail(code)
			w.pass(time.Second)
			require.LessOrEqual(w, len(w.during(func() { w.pass(20 * time.Second) })), 50, code)
			w.heal()
			w.pass(10 * time.Second)
			w.fresh("1", readers...)
		})
	}
}

func TestReturningGrantShowsNoOldVersionAsFresh(t *testing.T) {
	inWorld(t, func(w *world) {
		r := w.running(access.Pod, "a", 1)[0]
		w.api.Revoke(grant("a")...)
		w.api.EndWatches()
		w.pass(time.Second)
		w.set("a", "s0", "2")
		w.api.Grant(grant("a")...)
		w.api.StallWatches()
		w.api.Slow(time.Second)
		w.api.FailSome(http.StatusForbidden, func(r fakeapi.Request) bool { return !isGet(r) })
		for r.State().Err != nil {
			w.pass(100 * time.Millisecond)
		}
		require.Equal(w, "2", r.value())
	})
}
