package fakeapi

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"
)

// The resources that the server holds.
const (
	Secrets    = "secrets"
	ConfigMaps = "configmaps"
	Services   = "services"
	Pods       = "pods"
	Events     = "events"
)

// historyLength is how many changes a watch can resume across before it gets 410.
const historyLength = 1000

// Object is a Secret, ConfigMap, Service, Pod or Event.
type Object interface {
	runtime.Object
	metav1.Object
}

type key struct{ resource, namespace, name string }

type change struct {
	kind    watch.EventType
	key     key
	object  Object
	version uint64
}

// snapshot is every object at one version. Stored objects are never modified.
type snapshot struct {
	objects map[key]Object
	version uint64
}

type store struct {
	snapshot
	history   []change
	compacted uint64 // the oldest version that a watch can start from
}

func newStore() store {
	// Versions soon gain a digit, which exposes a comparison of them as strings.
	return store{snapshot: snapshot{objects: map[key]Object{}, version: 990}}
}

func (s snapshot) clone() *snapshot {
	return &snapshot{maps.Clone(s.objects), s.version}
}

func (s snapshot) list(selects func(key, Object) bool) []Object {
	var objects []Object
	for k, object := range s.objects {
		if selects(k, object) {
			objects = append(objects, object)
		}
	}
	slices.SortFunc(objects, func(a, b Object) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return objects
}

func formatVersion(version uint64) string { return strconv.FormatUint(version, 10) }

// Apply creates or replaces an object and returns its new resourceVersion.
func (s *Server) Apply(object Object) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.apply(object).GetResourceVersion()
}

func (s *Server) apply(object Object) Object {
	object = clone(object)
	k := key{namespace: object.GetNamespace(), name: object.GetName()}
	switch typed := object.(type) {
	case *corev1.Secret:
		k.resource = Secrets
		mergeStringData(typed)
	case *corev1.ConfigMap:
		k.resource = ConfigMaps
	case *corev1.Service:
		k.resource = Services
	case *corev1.Pod:
		k.resource = Pods
	case *corev1.Event:
		k.resource = Events
	default:
		panic(fmt.Sprintf("fakeapi cannot store a %T", object))
	}
	object.GetObjectKind().SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kindOf(k.resource)))

	kind, uid := watch.Added, uuid.NewUUID()
	if old, ok := s.store.objects[k]; ok {
		kind, uid = watch.Modified, old.GetUID()
	}
	object.SetUID(cmp.Or(object.GetUID(), uid))
	s.store.objects[k] = object
	s.record(kind, k, object)
	return object
}

// Delete removes an object, if it exists.
func (s *Server) Delete(resource, namespace, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k := key{resource, namespace, name}
	if old, ok := s.store.objects[k]; ok {
		delete(s.store.objects, k)
		s.record(watch.Deleted, k, clone(old))
	}
}

// Events returns the Events that clients have written.
func (s *Server) Events() []*corev1.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	var events []*corev1.Event
	for _, object := range s.store.list(func(k key, _ Object) bool { return k.resource == Events }) {
		events = append(events, object.(*corev1.Event).DeepCopy())
	}
	return events
}

// record gives object the next version and tells the watchers.
func (s *Server) record(kind watch.EventType, k key, object Object) {
	s.store.version++
	object.SetResourceVersion(formatVersion(s.store.version))
	c := change{kind, k, object, s.store.version}
	s.store.history = append(s.store.history, c)
	if len(s.store.history) > historyLength {
		s.store.compacted = s.store.history[0].version
		s.store.history = s.store.history[1:]
	}
	for w := range s.watchers {
		w.offer(c)
	}
}

func clone(object Object) Object { return object.DeepCopyObject().(Object) }

func mergeStringData(secret *corev1.Secret) {
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	for name, value := range secret.StringData {
		secret.Data[name] = []byte(value)
	}
	secret.StringData = nil
}

func kindOf(resource string) string {
	return map[string]string{Secrets: "Secret", ConfigMaps: "ConfigMap", Services: "Service", Pods: "Pod", Events: "Event"}[resource]
}
