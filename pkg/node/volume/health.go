//go:build linux

package volume

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/klog/v2"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/kube"
	"github.com/keymount/keymount/pkg/node/source"
)

const (
	// outageGrace keeps a restart of the API server from putting an Event on
	// every pod in the cluster.
	outageGrace = 10 * time.Second
	// remindEvery keeps a stale volume in kubectl describe. Events expire, by default in an hour.
	remindEvery = 10 * time.Minute
)

// health is what the outside world is told about a volume. It has a lock of its
// own so that a report never waits for a write.
type health struct {
	mu          sync.Mutex
	err         error
	staleSince  time.Time
	versions    []string
	deliveredAt time.Time

	// Guarded by the target's lock.
	adopted     time.Time
	announced   announcement
	announcedAt time.Time
	events      *rate.Limiter
}

// announcement is what makes an Event news. The zero value is a fresh volume.
type announcement struct {
	cause   string
	cleared bool
}

// setCurrent notes which inputs every file now reflects.
func (h *health) setCurrent(objects []*source.Object, deliveredAt time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.versions = h.versions[:0]
	for _, object := range objects {
		h.versions = append(h.versions, object.Version)
	}
	h.deliveredAt = deliveredAt
}

// set notes why the volume is stale, or with nil that it is fresh.
func (h *health) set(err error) (staleFor time.Duration, previous error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if previous = h.err; previous == nil {
		h.staleSince = time.Now()
	}
	h.err = err
	return time.Since(h.staleSince), previous
}

// report publishes the outcome of a refresh. Unless it returns zero, an Event
// may be due later, and report must be called again after that long.
func (v *volume) report(err error, cleared bool) (again time.Duration) {
	h := &v.health
	staleFor, previous := h.set(err)
	defer v.saveNote(false)
	wasStale := previous != nil && !errors.Is(previous, errUnread)
	switch {
	case err == nil && wasStale:
		v.m.Metrics.Recoveries.Inc()
	case err != nil && !errors.Is(err, errUnread) && (!wasStale || fault.ReasonOf(previous) != fault.ReasonOf(err)):
		v.m.Metrics.CountError("update", err)
	}

	news := announcement{cleared: cleared}
	if reason := fault.ReasonOf(err); reason == fault.Unavailable {
		if left := outageGrace - min(staleFor, time.Since(h.adopted)); left > 0 {
			return left
		}
		news.cause = string(reason)
	} else if err != nil {
		news.cause = err.Error()
	}
	if news == h.announced {
		if err == nil {
			return 0
		}
		if left := remindEvery - time.Since(h.announcedAt); left > 0 {
			return left
		}
	}
	if h.events == nil {
		h.events = kube.NewEventLimiter()
	}
	if !h.events.Allow() || !v.announce(err, cleared, staleFor) {
		return kube.EventEvery
	}
	if h.announced, h.announcedAt = news, time.Now(); err != nil {
		return remindEvery
	}
	return 0
}

func (v *volume) announce(err error, cleared bool, staleFor time.Duration) (queued bool) {
	eventType, reason := corev1.EventTypeWarning, "VolumeStale"
	var message string
	switch {
	case err == nil:
		eventType, reason = corev1.EventTypeNormal, "VolumeRecovered"
		message = fmt.Sprintf("Volume %q follows its sources again", v.name)
	case cleared:
		reason = "VolumeCleared"
		message = fmt.Sprintf("Volume %q was emptied because of onSourceLoss: clear (%s): %v", v.name, fault.ReasonOf(err), err)
	case staleFor >= remindEvery:
		message = fmt.Sprintf("Volume %q has been stale for %s and keeps its last contents (%s): %v", v.name, duration.HumanDuration(staleFor), fault.ReasonOf(err), err)
	default:
		message = fmt.Sprintf("Volume %q is stale and keeps its last contents (%s): %v", v.name, fault.ReasonOf(err), err)
	}
	klog.InfoS("Volume changed state", "pod", v.podName(), "volume", v.name, "event", reason, "err", err)
	return v.m.Events.Record(corev1.ObjectReference{
		APIVersion: "v1", Kind: "Pod", Namespace: v.podRef.Namespace, Name: v.podRef.Name, UID: v.podRef.UID,
	}, eventType, reason, message)
}

func (v *volume) podName() klog.ObjectRef { return klog.KRef(v.podRef.Namespace, v.podRef.Name) }
