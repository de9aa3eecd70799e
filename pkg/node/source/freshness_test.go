//go:build linux

package source

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/content/access"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/test/fakeapi"
)

func TestNewPodNeverRidesOnARequestFromBeforeItsPublish(t *testing.T) {
	eachReader(t, func(w *world, as access.Reader) {
		w.running(as, "a", 1)
		w.api.StallWatches()
		hold := w.api.HoldNext(isGet)
		early, late := w.subscribe(as, "a", "s0"), w.subscribe(as, "a", "s0")
		earlyDone := early.confirmAsync()
		<-hold.Caught

		w.set("a", "s0", "2")
		lateDone := late.confirmAsync() // It is waiting by the time this returns.
		hold.Release()
		require.NoError(w, earlyDone())
		require.NoError(w, lateDone())
		require.Equal(w, "2", late.value())
	})
}

func TestRunningPodNeverRidesOnACheckFromBeforeTheVersion(t *testing.T) {
	inWorld(t, func(w *world) {
		r := w.running(access.Pod, "a", 1)[0]
		hold := w.api.HoldNext(isGet)
		w.set("a", "s0", "2")
		<-hold.Caught

		w.api.Revoke(grant("a")...)
		w.set("a", "s0", "3")
		synctest.Wait() // The open watch has delivered it.
		hold.Release()
		w.pass(time.Minute)
		require.Equal(w, []string{"2"}, r.seen())
		require.Equal(w, fault.Forbidden, fault.ReasonOf(r.State().Err))
	})
}

func TestNodeSharesOneWatchAndUpdatesWithoutARequest(t *testing.T) {
	inWorld(t, func(w *world) {
		readers := slices.Concat(w.running(access.Node, "a", dozens), w.running(access.Node, "a", dozens), w.running(access.Node, "b", dozens))
		require.Len(w, w.api.Watches(), 2*dozens)
		require.Empty(w, w.during(func() {
			w.setAll(readers, "2")
			w.fresh("2", readers...)
			w.pass(watchLifetime - time.Minute)
		}))
		renewals := verbs(w.during(func() { w.pass(10 * time.Hour) }))
		require.InDelta(w, 2*dozens*10*60/45, renewals["watch"], 2*dozens, "kubelet renews a watch every 30 to 60 minutes")
		require.Zero(w, renewals["list"])
	})
}

func TestRefusalOfTheNodeClearsNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		r := w.running(access.Node, "a", 1)[0]
		w.api.Revoke(fakeapi.Read(nodeUser, fakeapi.Secrets, "", "")...)
		require.Equal(w, fault.Forbidden, fault.ReasonOf(w.subscribe(access.Node, "a", "s0").confirm()))
		require.ErrorContains(w, r.State().Err, "the node may not")
		require.False(w, fault.Has(r.State().Err, fault.Forbidden))
	})
}

func TestRefusalOfAServiceClearsNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.cache.Subscribe(Identity{Namespace: "a", Reader: access.Driver}, spec.Ref{Kind: spec.Service, Namespace: "a", Name: "db"},
			&Subscriber{Token: &Token{}, Notify: func(time.Time) {}})
		defer s.Close()
		s.Resume()
		w.pass(0)
		require.ErrorContains(w, s.State().Err, "upgrade the chart")
		require.False(w, fault.Has(s.State().Err, fault.Forbidden))
	})
}

func TestStalledWatchCatchesUpWhenItIsReopened(t *testing.T) {
	eachReader(t, func(w *world, as access.Reader) {
		readers := w.running(as, "a", dozens)
		w.api.StallWatches()
		w.setAll(readers, "2")
		w.api.EndWatches()
		w.fresh("2", readers...)
	})
}

func TestRestoredEtcdIsFollowed(t *testing.T) {
	eachReader(t, func(w *world, as access.Reader) {
		readers := w.running(as, "a", dozens)
		restore := w.api.Backup()
		for range 10 {
			w.setAll(readers[:dozens/2], "lost")
		}
		w.api.Bookmark()
		w.fresh("lost", readers[0])
		w.api.Down()
		restore()
		w.pass(time.Second)
		w.heal()
		w.pass(2 * time.Second)
		w.fresh("1", readers...)
		w.setAll(readers, "2")
		w.fresh("2", readers...)
	})
}

func TestDeletionAndReturnAreFollowed(t *testing.T) {
	eachReader(t, func(w *world, as access.Reader) {
		r := w.running(as, "a", 1)[0]
		w.api.Delete(fakeapi.Secrets, "a", "s0")
		synctest.Wait()
		require.Nil(w, r.State().Object.Data)
		w.set("a", "s0", "2")
		w.fresh("2", r)
	})
}

func TestVersionsNeverGoBackUnderRandomFaults(t *testing.T) {
	for seed := range uint64(10) {
		eachReader(t, func(w *world, as access.Reader) {
			random := rand.New(rand.NewPCG(seed, 0))
			readers := slices.Concat(w.running(as, "a", 3), w.running(as, "b", 3))
			faults := []func(){
				w.api.StallWatches, w.api.EndWatches, w.api.ExpireWatches, w.api.Down, w.heal, w.heal, w.heal,
				func() { w.api.Slow(300 * time.Millisecond) }, func() { w.api.Fail(429) },
				func() {
					go func(r *reader) { _ = r.confirm() }(w.subscribe(as, "a", "s0")) // It may meet a fault.
				},
			}
			for step := range 200 {
				w.setAll(readers, fmt.Sprintf("2-%03d", step))
				faults[random.IntN(len(faults))]()
				time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
			}
			w.heal()
			w.pass(time.Minute)
			w.fresh("2-199", readers...)
			for _, r := range readers {
				require.True(w, slices.IsSorted(r.seen()), "seed %d: %v", seed, r.seen())
			}
		})
	}
}

func TestUpdateOfTheSameSizeFitsInAFullBudget(t *testing.T) {
	eachReader(t, func(w *world, as access.Reader) {
		w.set("a", "big", strings.Repeat("1", 1<<20))
		r := w.subscribe(as, "a", "big")
		require.NoError(w, r.confirm())
		rest := w.budget.Claim("a")
		defer rest.Release()
		rest.Set(w.budget.Usage().Limit)

		for _, digit := range []string{"2", "3", "4"} {
			w.pass(time.Second)
			w.set("a", "big", strings.Repeat(digit, 1<<20))
			w.fresh(strings.Repeat(digit, 1<<20), r)
		}
		w.set("a", "big", strings.Repeat("5", 1<<20+64<<10))
		w.pass(time.Minute)
		require.True(w, r.everFailed(fault.Limit))
		require.Equal(w, "4", r.value()[:1])
	})
}

func TestListedVersionThatDoesNotFitIsRetriedSlowly(t *testing.T) {
	eachReader(t, func(w *world, as access.Reader) {
		r := w.running(as, "a", 1)[0]
		// There is room for the response, but not for its data as well.
		rest := w.budget.Claim("b")
		rest.Set(w.budget.Usage().Limit - 400<<10)
		w.api.StallWatches()
		big := strings.Repeat("2", 128<<10)
		w.set("a", "s0", big)
		w.api.ExpireWatches()
		w.pass(time.Minute)
		require.Equal(w, fault.Limit, fault.ReasonOf(r.State().Err))
		require.LessOrEqual(w, len(w.during(func() { w.pass(time.Minute) })), 20)

		rest.Release()
		w.pass(2 * refusedRetry)
		w.fresh(big, r)
	})
}

func TestNewPodNeverStartsOnADeletedObject(t *testing.T) {
	eachReader(t, func(w *world, as access.Reader) {
		w.running(as, "a", 1)
		w.api.StallWatches()
		w.set("a", "s0", "2")
		w.api.Delete(fakeapi.Secrets, "a", "s0")
		hold := w.api.HoldNext(isGet)
		late := w.subscribe(as, "a", "s0")
		done := late.confirmAsync()
		<-hold.Caught

		w.heal() // The watch brings "2" while the answer, that there is no such Secret, is on its way.
		synctest.Wait()
		w.api.Slow(time.Second)
		hold.Release()
		require.NoError(w, done())
		require.Nil(w, late.State().Object.Data)
	})
}
