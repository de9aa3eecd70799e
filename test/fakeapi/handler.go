package fakeapi

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
)

// Request is an entry of the request log.
type Request struct {
	Time            time.Time
	User            string
	Pod             string // the pod that the token is bound to
	Verb            string
	Resource        string
	Namespace       string
	Name            string // from the path, or from an exact metadata.name selector
	ResourceVersion string
	MetadataOnly    bool
	Code            int
}

// Requests returns the log of all requests, in the order of their answers.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// call is a request in progress.
type call struct {
	Request
	format   format
	options  metav1.ListOptions
	selector fields.Selector
	token    string
	body     []byte
}

func (c *call) selects(k key, object Object) bool {
	if k.resource != c.Resource || c.Namespace != "" && k.namespace != c.Namespace {
		return false
	}
	set := fields.Set{"metadata.name": k.name, "metadata.namespace": k.namespace}
	if pod, ok := object.(*corev1.Pod); ok {
		set["spec.nodeName"] = pod.Spec.NodeName
	}
	return c.selector.Matches(set)
}

func (s *Server) parse(r *http.Request) (*call, error) {
	c := &call{format: s.codec.negotiate(r), token: strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")}
	if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
		c.token = string(r.TLS.PeerCertificates[0].Raw)
	}
	query := r.URL.Query()
	err := metav1.Convert_url_Values_To_v1_ListOptions(&query, &c.options, nil)
	if err != nil {
		return nil, err
	}
	if c.selector, err = fields.ParseSelector(c.options.FieldSelector); err != nil {
		return nil, err
	}
	if c.body, err = io.ReadAll(r.Body); err != nil {
		return nil, err
	}
	c.Request = Request{
		Time:            time.Now(),
		Verb:            map[string]string{http.MethodGet: "get", http.MethodPost: "create"}[r.Method],
		Resource:        r.PathValue("resource"),
		Namespace:       r.PathValue("namespace"),
		Name:            r.PathValue("name"),
		ResourceVersion: c.options.ResourceVersion,
		MetadataOnly:    c.format.metadataOnly,
		Code:            http.StatusOK,
	}
	if c.Verb == "get" && c.Name == "" {
		c.Verb = "list"
		if c.options.Watch {
			c.Verb = "watch"
		}
		c.Name, _ = c.selector.RequiresExactMatch("metadata.name")
	}
	return c, nil
}

// serveReady fails along with every other request, as on a server that is starting.
func (s *Server) serveReady(w http.ResponseWriter, _ *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.faults.code != 0 && s.faults.codeFor == nil {
		w.WriteHeader(s.faults.code)
	}
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	c, err := s.parse(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}

	s.mu.Lock()
	var answer runtime.Object
	var stream *watcher
	if err = s.admit(c); err == nil && c.Verb == "watch" {
		stream, err = s.openWatch(c)
	} else if err == nil {
		answer, err = s.answer(c)
	}
	if err != nil {
		status := statusOf(err)
		answer, c.Code = status, int(status.Code)
	}
	s.requests = append(s.requests, c.Request)
	wait := s.faults.waitFor(c.Request)
	s.mu.Unlock()

	// The answer is decided, so what arrives late is also out of date.
	wait(r.Context())
	if stream != nil {
		s.stream(r.Context(), w, stream)
		return
	}
	switch c.Code {
	case http.StatusUnauthorized:
		w.Header().Set("Connection", "close") // A real server retires the connection too.
	case http.StatusTooManyRequests:
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Set("Content-Type", c.format.MediaType)
	w.WriteHeader(c.Code)
	_, _ = w.Write(c.format.encode(answer)) // The client may be gone.
}

func (s *Server) admit(c *call) error {
	credential := s.tokens[c.token]
	c.User, c.Pod = credential.user, credential.pod.name
	if code := s.faults.code; code != 0 && (s.faults.codeFor == nil || s.faults.codeFor(c.Request)) {
		return apierrors.NewGenericServerResponse(code, c.Verb, corev1.Resource(c.Resource), c.Name, "injected fault", 0, false)
	}
	if err := s.authenticate(credential); err != nil {
		return err
	}
	return s.authorize(c.Request)
}

func (s *Server) answer(c *call) (runtime.Object, error) {
	view := s.view(c)
	object, exists := view.objects[key{c.Resource, c.Namespace, c.Name}]
	switch {
	case c.Verb == "list":
		var items []runtime.Object
		for _, item := range view.list(c.selects) {
			items = append(items, item)
		}
		list := s.codec.empty(kindOf(c.Resource) + "List")
		list.(metav1.ListInterface).SetResourceVersion(formatVersion(view.version))
		return list, meta.SetList(list, items)
	case c.Verb == "create":
		created, _, err := s.codec.UniversalDeserializer().Decode(c.body, nil, s.codec.empty(kindOf(c.Resource)))
		if err != nil {
			return nil, err
		}
		return s.apply(created.(Object)), nil
	case !exists:
		return nil, apierrors.NewNotFound(corev1.Resource(c.Resource), c.Name)
	}
	return object, nil
}

// view is the state that a call reads. Version "0" accepts the watch cache, however old.
func (s *Server) view(c *call) snapshot {
	if c.ResourceVersion == "0" && s.faults.stalledAt != nil {
		return *s.faults.stalledAt
	}
	return s.store.snapshot
}

func statusOf(err error) *metav1.Status {
	known, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		known = apierrors.NewBadRequest(err.Error())
	}
	status := known.Status()
	status.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Status"))
	return &status
}
