package answer_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keymount/keymount/pkg/node/answer"
	"github.com/keymount/keymount/pkg/status"
)

// rig is a Desk whose Events are never written in the namespace "stuck".
type rig struct {
	*answer.Desk
	mu     sync.Mutex
	events map[string][]*corev1.Event
}

func newRig(t *testing.T) *rig {
	r := &rig{events: map[string][]*corev1.Event{}}
	r.Desk = answer.NewDesk(t.Context(), answer.Config{
		Report: func(pod types.UID) status.Report {
			return status.Report{Volumes: []status.Volume{{PodUID: string(pod)}}}
		},
		Send: func(ctx context.Context, event *corev1.Event) error {
			namespace := event.InvolvedObject.Namespace
			r.mu.Lock()
			r.events[namespace] = append(r.events[namespace], event)
			r.mu.Unlock()
			if namespace == "stuck" {
				<-ctx.Done()
			}
			return ctx.Err()
		},
	})
	return r
}

func (r *rig) ask(namespace string, pod int, ask string) {
	r.Observe(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, UID: types.UID(fmt.Sprint(namespace, pod)), Annotations: map[string]string{status.AskAnnotation: ask},
	}})
	synctest.Wait()
}

func (r *rig) sent(namespace string) []*corev1.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.events[namespace]
}

func TestEachAskIsAnsweredOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		for _, ask := range []string{"", "first", "first", "", strings.Repeat("x", status.MaxAskBytes+1), "second", "second"} {
			r.ask("shop", 1, ask)
		}
		time.Sleep(time.Hour)
		events := r.sent("shop")
		require.Len(t, events, 2)
		report, ok := status.ReadAnswer("second", events[1].Annotations)
		require.True(t, ok)
		assert.Equal(t, "shop1", report.Volumes[0].PodUID)
		_, ok = status.ReadAnswer("second", events[0].Annotations)
		assert.False(t, ok, "an old answer is no answer")
		assert.NotContains(t, events[1].String(), "second", "whoever reads only Events must not learn the ask")
	})
}

func TestOneNamespaceCannotFloodOrDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		for i := range 10_000 {
			r.ask("stuck", i%40, strconv.Itoa(i))
			r.ask("flood", i%40, "")
			r.ask("flood", i%40, strconv.Itoa(i))
		}
		assert.Len(t, r.sent("stuck"), 4)
		assert.Len(t, r.sent("flood"), 250)
		for i := range 110 {
			r.ask("shop", i, "ask")
		}
		assert.Len(t, r.sent("shop"), 110, "a full node is answered at once")

		r.Forget(func(uid types.UID) bool { return strings.HasPrefix(string(uid), "stuck") })
		time.Sleep(time.Hour)
		assert.Len(t, r.sent("stuck"), 4, "a pod that is gone gets no answer")
		flood := r.sent("flood")
		require.Len(t, flood, 250+40, "each pod's latest ask is all that is left")
		last, _ := strconv.Atoi(strings.TrimPrefix(string(flood[289].InvolvedObject.UID), "flood"))
		_, ok := status.ReadAnswer(strconv.Itoa(10_000-40+last), flood[289].Annotations)
		assert.True(t, ok)
	})
}
