package fakeapi

import (
	"context"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/watch"
)

// watcher is an open watch. The server's lock guards its queues.
type watcher struct {
	*call
	after   uint64        // a watch from a future version is silent until then
	ready   []watch.Event // sent even while watches are stalled
	changes []watch.Event
	ended   bool
	wake    chan struct{}
}

func (w *watcher) notify() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *watcher) offer(c change) {
	if c.version > w.after && w.selects(c.key, c.object) {
		w.changes = append(w.changes, watch.Event{Type: c.kind, Object: c.object})
		w.notify()
	}
}

// end drops the changes that have not been sent and closes the stream after last.
func (w *watcher) end(last ...watch.Event) {
	w.ready, w.ended = append(w.ready, last...), true
	w.notify()
}

func expired() watch.Event {
	return watch.Event{Type: watch.Error, Object: statusOf(apierrors.NewResourceExpired("too old resource version"))}
}

// Watches returns the requests of the watches that are open.
func (s *Server) Watches() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	var open []Request
	for w := range s.watchers {
		open = append(open, w.Request)
	}
	return open
}

// Bookmark sends the current version to every watch that allows bookmarks.
func (s *Server) Bookmark() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.watchers {
		if w.options.AllowWatchBookmarks {
			w.changes = append(w.changes, s.bookmark(w.Resource, s.store.version, nil))
			w.notify()
		}
	}
}

func (s *Server) bookmark(resource string, version uint64, annotations map[string]string) watch.Event {
	object := s.codec.empty(kindOf(resource)).(Object)
	object.SetResourceVersion(formatVersion(version))
	object.SetAnnotations(annotations)
	return watch.Event{Type: watch.Bookmark, Object: object}
}

func (s *Server) openWatch(c *call) (*watcher, error) {
	streamingList := c.options.SendInitialEvents != nil && *c.options.SendInitialEvents
	if streamingList && s.faults.noStreamingLists {
		return nil, apierrors.NewInvalid(metav1.SchemeGroupVersion.WithKind("ListOptions").GroupKind(), "", field.ErrorList{
			field.Forbidden(field.NewPath("sendInitialEvents"),
				"sendInitialEvents is forbidden for watch unless the WatchList feature gate is enabled"),
		})
	}

	w := &watcher{call: c, wake: make(chan struct{}, 1)}
	from, err := strconv.ParseUint(c.ResourceVersion, 10, 64)
	if err != nil && c.ResourceVersion != "" {
		return nil, err
	}
	switch {
	case streamingList || from == 0:
		view := s.view(c)
		from = view.version
		for _, object := range view.list(c.selects) {
			w.ready = append(w.ready, watch.Event{Type: watch.Added, Object: object})
		}
		if streamingList {
			w.ready = append(w.ready, s.bookmark(c.Resource, from, map[string]string{metav1.InitialEventsAnnotationKey: "true"}))
		}
	case from < s.store.compacted:
		w.end(expired())
	}
	w.after = from
	for _, past := range s.store.history {
		w.offer(past)
	}
	s.watchers[w] = struct{}{}
	return w, nil
}

func (s *Server) stream(ctx context.Context, out http.ResponseWriter, w *watcher) {
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watchers, w)
	}()
	if seconds := w.options.TimeoutSeconds; seconds != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(*seconds)*time.Second)
		defer cancel()
	}
	contentType := w.format.MediaType
	if contentType != runtime.ContentTypeJSON {
		contentType += ";stream=watch"
	}
	out.Header().Set("Content-Type", contentType)
	encoder := streaming.NewEncoder(w.format.StreamSerializer.NewFrameWriter(out), w.format.StreamSerializer)

	for {
		events, ended := s.take(w)
		for _, event := range events {
			frame := &metav1.WatchEvent{Type: string(event.Type), Object: runtime.RawExtension{Raw: w.format.encode(event.Object)}}
			if encoder.Encode(frame) != nil {
				return
			}
		}
		if http.NewResponseController(out).Flush() != nil || ended {
			return
		}
		select {
		case <-w.wake:
		case <-ctx.Done():
			return
		}
	}
}

func (s *Server) take(w *watcher) (events []watch.Event, ended bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	events, w.ready = w.ready, nil
	if s.faults.stalledAt == nil && !w.ended {
		events, w.changes = append(events, w.changes...), nil
	}
	return events, w.ended
}
