package kube

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

const (
	eventQueueLength = 2048
	maxEventMessage  = 4096
	eventAttempts    = 100
	eventRetry       = 2 * time.Second
)

// Events writes Events in the background, in order. It stands in for
// client-go's recorder, which links the OpenAPI libraries into the daemon.
type Events struct {
	client *Client
	source corev1.EventSource
	queue  chan *corev1.Event
}

// NewEvents returns a recorder that sends nothing until Run is called.
func NewEvents(client *Client, component, node string) *Events {
	return &Events{client, corev1.EventSource{Component: component, Host: node}, make(chan *corev1.Event, eventQueueLength)}
}

// Record queues an Event without blocking, and reports whether there was room.
func (e *Events) Record(about corev1.ObjectReference, eventType, reason, message string) bool {
	if len(message) > maxEventMessage {
		message = strings.ToValidUTF8(message[:maxEventMessage], "") + "..."
	}
	now := metav1.Now()
	select {
	case e.queue <- &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: about.Namespace, Name: fmt.Sprintf("%s.%x", about.UID, now.UnixNano())},
		InvolvedObject: about,
		Type:           eventType,
		Reason:         reason,
		Message:        message,
		Source:         e.source,
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	}:
		return true
	default:
		return false
	}
}

// Run sends Events until ctx ends.
func (e *Events) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-e.queue:
			if err := e.send(ctx, event); err != nil && ctx.Err() == nil {
				klog.ErrorS(err, "Could not write an Event", "pod", klog.KRef(event.Namespace, event.InvolvedObject.Name), "reason", event.Reason)
			}
		}
	}
}

// send waits out an outage, since that is what some Events are about.
func (e *Events) send(ctx context.Context, event *corev1.Event) error {
	for attempt := 1; ; attempt++ {
		err := e.client.createEvent(ctx, event)
		if err == nil || apierrors.IsAlreadyExists(err) {
			return nil
		}
		// Any other answer, a webhook's 500 say, may be about this namespace
		// alone, and the queue is everyone's.
		outage := apierrors.ReasonForError(err) == metav1.StatusReasonUnknown || apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err)
		if attempt == eventAttempts || !outage && attempt > 1 {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait.Jitter(eventRetry, 1)):
		}
	}
}
