// Package kube makes the few requests that the driver needs. It uses client-go's
// REST client with a scheme of its own, because the full clientset would double
// the daemon's memory.
package kube

import (
	"context"
	"errors"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/keymount/keymount/pkg/content/spec"
)

const (
	protobuf = runtime.ContentTypeProtobuf

	acceptObject   = protobuf + "," + runtime.ContentTypeJSON
	asMetadata     = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	acceptMetadata = protobuf + asMetadata + "," + runtime.ContentTypeJSON + asMetadata

	requestTimeout = 30 * time.Second
)

// Client talks to one API server, as the driver or as a pod.
type Client struct {
	own *rest.RESTClient
	// pods carries no credential at all, and all pods share its connections.
	pods       *rest.RESTClient
	parameters runtime.ParameterCodec
}

// NewClient returns a client without a rate limit. It makes no request.
func NewClient(config *rest.Config, requests *prometheus.CounterVec) (*Client, error) {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(corev1.SchemeGroupVersion,
		&corev1.Secret{}, &corev1.SecretList{}, &corev1.ConfigMap{}, &corev1.ConfigMapList{}, &corev1.Pod{}, &corev1.PodList{}, &corev1.Event{})
	scheme.AddKnownTypes(metav1.SchemeGroupVersion, &metav1.PartialObjectMetadata{})
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)

	newREST := func(config *rest.Config) (*rest.RESTClient, error) {
		config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
		config.ContentType, config.AcceptContentTypes = protobuf, acceptObject
		config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
		config.QPS = -1
		client, err := newHTTPClient(config, requests)
		if err != nil {
			return nil, err
		}
		return rest.RESTClientForConfigAndClient(config, client)
	}
	own, err := newREST(rest.CopyConfig(config))
	if err != nil {
		return nil, err
	}
	pods, err := newREST(rest.AnonymousClientConfig(config))
	if err != nil {
		return nil, err
	}
	return &Client{own: own, pods: pods, parameters: runtime.NewParameterCodec(scheme)}, nil
}

// Caller is who a request is made as. The zero value has no rights.
type Caller struct {
	driver bool
	token  string
}

// AsDriver is the driver's own account.
func AsDriver() Caller { return Caller{driver: true} }

// AsToken is the holder of a ServiceAccount token.
func AsToken(token string) Caller { return Caller{token: token} }

// quiet keeps client-go from logging response bodies at high verbosity.
func quiet(ctx context.Context) context.Context {
	return klog.NewContext(ctx, logr.Discard())
}

// request makes no retries: callers pace their own.
func (c *Client) request(as Caller, ref spec.Ref) *rest.Request {
	var req *rest.Request
	if as.driver {
		req = c.own.Get()
	} else {
		req = c.pods.Get().SetHeader("Authorization", "Bearer "+as.token)
	}
	return req.MaxRetries(0).Namespace(ref.Namespace).Resource(Resource(ref.Kind))
}

// Resource returns the name of a kind in URLs and RBAC rules.
func Resource(kind spec.Kind) string {
	if kind == spec.ConfigMap {
		return "configmaps"
	}
	return "secrets"
}

func do(ctx context.Context, req *rest.Request) (runtime.Object, error) {
	ctx, cancel := context.WithTimeout(quiet(ctx), requestTimeout)
	defer cancel()
	result := req.Do(ctx)
	// Only Error decodes the server's Status; Get would lose its message.
	if err := result.Error(); err != nil {
		return nil, err
	}
	return result.Get()
}

// Get reads the current version of an object.
func (c *Client) Get(ctx context.Context, as Caller, ref spec.Ref) (runtime.Object, error) {
	return do(ctx, c.request(as, ref).Name(ref.Name))
}

// GetMetadata is Get without the object's data.
func (c *Client) GetMetadata(ctx context.Context, as Caller, ref spec.Ref) (runtime.Object, error) {
	return do(ctx, c.request(as, ref).Name(ref.Name).SetHeader("Accept", acceptMetadata))
}

// List reads an object from the server's cache, which may be stale, and returns
// the version to watch from. The object is nil if the cache has none.
func (c *Client) List(ctx context.Context, as Caller, ref spec.Ref) (object runtime.Object, version string, err error) {
	list, err := do(ctx, c.request(as, ref).VersionedParams(&metav1.ListOptions{FieldSelector: byName(ref), ResourceVersion: "0"}, c.parameters))
	if err != nil {
		return nil, "", err
	}
	if version, err = meta.NewAccessor().ResourceVersion(list); err != nil {
		return nil, "", err
	}
	err = meta.EachListItem(list, func(item runtime.Object) error {
		object = item
		return nil
	})
	return object, version, err
}

// byName is the only selector that a Role's resourceNames covers.
func byName(ref spec.Ref) string {
	return fields.OneTermEqualSelector(metav1.ObjectNameField, ref.Name).String()
}

// Watch follows one object from a version, until the server ends it after lifetime.
func (c *Client) Watch(ctx context.Context, as Caller, ref spec.Ref, version string, lifetime time.Duration) (watch.Interface, error) {
	return openWatch(ctx, c.request(as, ref).VersionedParams(&metav1.ListOptions{
		Watch:               true,
		FieldSelector:       byName(ref),
		ResourceVersion:     version,
		AllowWatchBookmarks: true,
		TimeoutSeconds:      new(int64(lifetime / time.Second)),
	}, c.parameters))
}

func openWatch(ctx context.Context, req *rest.Request) (watch.Interface, error) {
	w, err := req.Watch(quiet(ctx))
	// client-go reports a timeout or a dropped connection as an empty watch.
	if _, open := w.(*watch.StreamWatcher); err == nil && !open {
		return nil, errors.New("the connection timed out or was dropped")
	}
	return w, err
}

// GetPod reads a pod as the driver.
func (c *Client) GetPod(ctx context.Context, namespace, name string) (runtime.Object, error) {
	return do(ctx, c.own.Get().MaxRetries(0).Namespace(namespace).Resource("pods").Name(name))
}

// PodsOn lists and watches the pods of one node as the driver, and tells opened
// the outcome of each attempt to watch. Finished pods are left out: they have
// no volumes, and a tenant can leave any number of them.
func (c *Client) PodsOn(node string, opened func(error)) *cache.ListWatch {
	selector := fields.AndSelectors(
		fields.OneTermEqualSelector("spec.nodeName", node),
		fields.OneTermNotEqualSelector("status.phase", string(corev1.PodFailed)),
		fields.OneTermNotEqualSelector("status.phase", string(corev1.PodSucceeded)),
	).String()
	request := func(options *metav1.ListOptions) *rest.Request {
		options.FieldSelector = selector
		return c.own.Get().MaxRetries(0).Resource("pods").VersionedParams(options, c.parameters)
	}
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// A list at version 0 may be stale, and would roll labels back.
			options.ResourceVersion = ""
			return do(ctx, request(&options))
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.Watch = true
			w, err := openWatch(ctx, request(&options))
			opened(err)
			return w, err
		},
	}
}

func (c *Client) createEvent(ctx context.Context, event *corev1.Event) error {
	_, err := do(ctx, c.own.Post().MaxRetries(0).Namespace(event.Namespace).Resource("events").Body(event))
	return err
}
