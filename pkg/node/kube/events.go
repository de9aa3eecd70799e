//go:build linux

package kube

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/keymount/keymount/pkg/content/access"
)

const (
	eventsPerNamespace = 512
	maxEventMessage    = 4096
	eventPatience      = 5 * time.Minute
	eventRetry         = time.Second
)

// Something that flaps gets eventBurst Events, then one every EventEvery.
const (
	eventBurst = 20
	EventEvery = time.Minute
)

// NewEventLimiter paces the Events about one volume, or one pod's reloads.
func NewEventLimiter() *rate.Limiter { return rate.NewLimiter(rate.Every(EventEvery), eventBurst) }

// Events writes Events in the background. Each namespace has a queue of its
// own, kept in order, so one that refuses them delays no other. It stands in
// for client-go's recorder, which links the OpenAPI libraries into the daemon.
type Events struct {
	ctx    context.Context
	client *Client
	source corev1.EventSource
	serial atomic.Uint32

	mu sync.Mutex
	// queues holds the namespaces that have a goroutine, with the Event that it is sending first.
	queues map[string][]*corev1.Event
}

// NewEvents returns a recorder that sends until ctx ends.
func NewEvents(ctx context.Context, client *Client, component, node string) *Events {
	return &Events{ctx: ctx, client: client, source: corev1.EventSource{Component: component, Host: node}, queues: map[string][]*corev1.Event{}}
}

// Record queues an Event without blocking, and reports whether there was room.
func (e *Events) Record(about corev1.ObjectReference, eventType, reason, message string) bool {
	if len(message) > maxEventMessage {
		message = strings.ToValidUTF8(message[:maxEventMessage], "") + "..."
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	queue := e.queues[about.Namespace]
	if len(queue) == eventsPerNamespace {
		return false
	}
	e.queues[about.Namespace] = append(queue, e.stamp(&corev1.Event{InvolvedObject: about, Type: eventType, Reason: reason, Message: message}))
	if len(queue) == 0 {
		go e.drain(e.queues[about.Namespace][0])
	}
	return true
}

// Send writes an Event now, ahead of its namespace's queue.
func (e *Events) Send(ctx context.Context, event *corev1.Event) error {
	return e.send(ctx, e.stamp(event))
}

// stamp gives an Event its name, source and time.
func (e *Events) stamp(event *corev1.Event) *corev1.Event {
	now := metav1.Now()
	event.Namespace, event.Name = event.InvolvedObject.Namespace, fmt.Sprintf("%s.%x.%x", event.InvolvedObject.UID, now.UnixNano(), e.serial.Add(1))
	event.Source, event.FirstTimestamp, event.LastTimestamp, event.Count = e.source, now, now, 1
	return event
}

// drain sends the first Event of a queue, and then the others.
func (e *Events) drain(event *corev1.Event) {
	for ; event != nil; event = e.next(event.Namespace) {
		if err := e.send(e.ctx, event); err != nil && e.ctx.Err() == nil {
			klog.ErrorS(err, "Could not write an Event", "pod", klog.KRef(event.Namespace, event.InvolvedObject.Name), "reason", event.Reason)
		}
	}
}

// next drops the Event that was sent, and returns the one after it.
func (e *Events) next(namespace string) *corev1.Event {
	e.mu.Lock()
	defer e.mu.Unlock()
	rest := slices.Delete(e.queues[namespace], 0, 1)
	if len(rest) == 0 {
		delete(e.queues, namespace)
		return nil
	}
	e.queues[namespace] = rest
	return rest[0]
}

// send waits out an outage, since that is what some Events are about.
func (e *Events) send(ctx context.Context, event *corev1.Event) error {
	for refusals := 0; ; {
		err := e.client.Link.Admit()
		if err == nil {
			_, err = do(ctx, e.client.own.Post().MaxRetries(0).Namespace(event.Namespace).Resource("events").Body(event))
			if err == nil || apierrors.IsAlreadyExists(err) {
				return nil
			}
			outage := apierrors.ReasonForError(err) == metav1.StatusReasonUnknown || apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err)
			if !outage && e.client.Ready(ctx, Caller{Reader: access.Driver}) == nil {
				refusals++
			}
		}
		if refusals == 2 || time.Since(event.FirstTimestamp.Time) > eventPatience {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait.Jitter(eventRetry, 1)):
		}
	}
}
