//go:build linux

package source

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/test/fakeapi"
)

func (w *world) newPods() *Pods { return NewPods(w.client, w.budget, "node-1", spec.DriverName) }

func (w *world) run(pods *Pods) *Pods {
	go pods.Run(w.Context())
	w.pass(0)
	return pods
}

// pod creates or relabels a pod that has a Keymount volume.
func (w *world) pod(labels map[string]string) PodRef {
	w.api.Apply(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "p", UID: "p", Labels: labels},
		Spec: corev1.PodSpec{NodeName: "node-1", ServiceAccountName: "app", Volumes: []corev1.Volume{
			{Name: "v", VolumeSource: corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: spec.DriverName}}},
		}},
	})
	return PodRef{"a", "p", "p", "app"}
}

func tier(value string) map[string]string { return map[string]string{"tier": value} }

func keepTier(pod *corev1.Pod) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: tier(pod.Labels["tier"])}}
}

func (w *world) follow(pods *Pods, ref PodRef, keep func(*corev1.Pod) *corev1.Pod) *Follower {
	f := pods.Follow(ref, keep, func(time.Time) {})
	w.Cleanup(f.Close)
	return f
}

func (w *world) shows(value string, f *Follower) {
	w.Helper()
	w.pass(0)
	require.NoError(w, f.State().Err)
	require.Equal(w, tier(value), f.State().Pod.Labels)
}

func TestFailingPodListBacksOffAndUsesTheWatchCache(t *testing.T) {
	for _, code := range []int{http.StatusGatewayTimeout, http.StatusTooManyRequests, http.StatusForbidden} {
		inWorld(t, func(w *world) {
			pods := w.newPods()
			f := w.follow(pods, w.pod(tier("a")), keepTier)
			w.api.FailSome(code, func(r fakeapi.Request) bool { return r.Resource == fakeapi.Pods })
			requests := w.during(func() {
				w.run(pods)
				w.pass(20 * time.Second)
			})
			require.LessOrEqual(w, len(requests), 8, code)
			for _, r := range requests {
				require.Equal(w, "0", r.ResourceVersion)
			}
			require.Equal(w, fault.Unavailable, fault.ReasonOf(f.State().WatchErr))
			w.heal()
			w.pass(2 * refusedRetry)
			w.shows("a", f)
		})
	}
}

func TestPodFollowsARestoredEtcd(t *testing.T) {
	inWorld(t, func(w *world) {
		ref := w.pod(tier("a"))
		f := w.follow(w.run(w.newPods()), ref, keepTier)
		restore := w.api.Backup()
		for range 10 {
			w.pod(tier("lost"))
		}
		w.shows("lost", f)
		w.api.Down()
		restore()
		w.pass(time.Second)
		w.heal()
		w.pass(2 * time.Second)
		w.shows("a", f)
		w.pod(tier("b"))
		w.shows("b", f)
	})
}

func TestStaleListTakesNoResumedPodBack(t *testing.T) {
	inWorld(t, func(w *world) {
		w.pod(tier("old"))
		w.api.StallWatches()
		pods := w.newPods()
		f := w.follow(pods, w.pod(tier("new")), func(pod *corev1.Pod) *corev1.Pod {
			if pod.Labels["tier"] == "old" {
				w.Error("the stale version was used")
			}
			return keepTier(pod)
		})
		f.Resume()
		w.run(pods)
		w.shows("new", f)
	})
}

func TestLargePodCostsOnlyWhatIsKeptOfIt(t *testing.T) {
	inWorld(t, func(w *world) {
		labels := tier("a")
		for i := range 20_000 {
			labels[fmt.Sprint("l", i)] = ""
		}
		pods := w.run(w.newPods())
		ref := w.pod(labels)
		w.pass(0)
		require.Empty(w, pods.byUID)
		f := w.follow(pods, ref, keepTier)
		require.NoError(w, f.Load(w.Context()))
		w.shows("a", f)
		require.Zero(w, w.budget.Usage().Used)

		all := w.follow(pods, ref, (*corev1.Pod).DeepCopy)
		require.NoError(w, all.Load(w.Context()))
		require.Greater(w, w.budget.Usage().Used, int64(1<<20))
	})
}

func TestPanicInOneFollowerSparesTheOthers(t *testing.T) {
	inWorld(t, func(w *world) {
		ref := w.pod(tier("a"))
		pods := w.run(w.newPods())
		broken, other := w.follow(pods, ref, func(*corev1.Pod) *corev1.Pod { panic("hunter2") }), w.follow(pods, ref, keepTier)
		w.pod(tier("b"))
		w.shows("b", other)
		require.ErrorContains(w, broken.State().Err, "bug at source.TestPanic")
		require.NotContains(w, broken.State().Err.Error(), "hunter2")
	})
}

func TestPodThatDidNotFitIsTakenOnceThereIsRoom(t *testing.T) {
	inWorld(t, func(w *world) {
		ref := w.pod(tier("a"))
		f := w.follow(w.run(w.newPods()), ref, keepTier)
		rest := w.budget.Claim("b")
		rest.Set(w.budget.Usage().Limit)
		long := strings.Repeat("b", 2*freeFollowerBytes)
		w.pod(tier(long))
		require.LessOrEqual(w, len(w.during(func() { w.pass(time.Minute) })), 5)
		require.Equal(w, fault.Limit, fault.ReasonOf(f.State().Err))

		rest.Release()
		w.pass(2 * refusedRetry)
		w.shows(long, f)
	})
}

func TestNamespaceHoldsFewDecodedPodsAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		ref := w.pod(nil)
		pods := w.run(w.newPods())
		var held atomic.Int32
		for range dozens {
			go func() {
				_ = pods.Verify(w.Context(), ref, func(*corev1.Pod) error {
					held.Add(1)
					time.Sleep(time.Second) // As a publish waits for its turn.
					return nil
				})
			}()
		}
		w.pass(0)
		require.EqualValues(w, 2, held.Load())
		w.pass(dozens * time.Second)
		require.EqualValues(w, dozens, held.Load())
	})
}

func TestPodsThatWaitedForATurnComeFromTheCache(t *testing.T) {
	inWorld(t, func(w *world) {
		ref, pods := w.pod(tier("a")), w.newPods()
		w.api.Slow(time.Second)
		var verified atomic.Int32
		requests := w.during(func() {
			for range 40 {
				go func() {
					_ = pods.Verify(w.Context(), ref, func(*corev1.Pod) error { verified.Add(1); return nil })
				}()
			}
			w.pass(time.Second / 2)
			w.run(pods)
			w.pass(2 * time.Second)
		})
		require.EqualValues(w, 40, verified.Load())
		require.Len(w, requests, 6, "two turns of two reads, the list and the watch")
	})
}
