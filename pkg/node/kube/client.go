//go:build linux

// Package kube makes the few requests that the driver needs. It uses client-go's
// REST client with a scheme of its own, because the full clientset would double
// the daemon's memory.
package kube

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"k8s.io/klog/v2"

	"github.com/keymount/keymount/pkg/content/access"
	"github.com/keymount/keymount/pkg/content/spec"
)

const (
	protobuf = runtime.ContentTypeProtobuf

	acceptObject   = protobuf + "," + runtime.ContentTypeJSON
	asMetadata     = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	acceptMetadata = protobuf + asMetadata + "," + runtime.ContentTypeJSON + asMetadata

	// requestTimeout is the API server's own.
	requestTimeout = time.Minute
)

// Client talks to one API server, as the driver, the node or a pod.
type Client struct {
	// Link is open while the API server cannot be reached, or is starting.
	Link *Breaker

	own *rest.RESTClient
	// pods carries no credential at all.
	pods *rest.RESTClient
	// node is own if the driver impersonates its node, and nil without node access.
	node       *rest.RESTClient
	nodeUser   string
	parameters runtime.ParameterCodec
}

// NodeAccess is how the driver reads as its node. The zero value is not at all.
type NodeAccess struct {
	// Impersonate is the node's name, for constrained impersonation.
	Impersonate string
	// Config holds the node's own credentials.
	Config *rest.Config
}

// NewClient returns a client without a rate limit. It makes no request.
func NewClient(config *rest.Config, node NodeAccess, requests *prometheus.CounterVec) (c *Client, err error) {
	scheme := newScheme()
	c = &Client{Link: NewBreaker(linkRetry), parameters: runtime.NewParameterCodec(scheme)}
	codecs := newCodecs(scheme)
	// Configurations with the same dialer and certificates share their connections.
	dial := &transport.DialHolder{Dial: newDialer().DialContext}
	newREST := func(config *rest.Config) (*rest.RESTClient, error) {
		config = rest.CopyConfig(config)
		config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
		config.ContentType, config.AcceptContentTypes = protobuf, acceptObject
		config.NegotiatedSerializer, config.QPS, config.DisableCompression = codecs, -1, true
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return &observedTransport{next, requests, c.Link} })
		client, err := newHTTPClient(config, dial)
		if err != nil {
			return nil, err
		}
		return rest.RESTClientForConfigAndClient(config, client)
	}
	if c.own, err = newREST(config); err != nil {
		return nil, err
	}
	if c.pods, err = newREST(anonymous(config)); err != nil {
		return nil, err
	}
	if node.Config != nil {
		c.node, err = newREST(node.Config)
	} else if node.Impersonate != "" {
		c.node, c.nodeUser = c.own, "system:node:"+node.Impersonate
	}
	return c, err
}

// anonymous returns the way to config's server, without its credentials.
func anonymous(config *rest.Config) *rest.Config {
	bare := rest.AnonymousClientConfig(config)
	bare.Transport = config.Transport
	return bare
}

// HasNodeAccess reports whether a Caller may be the node.
func (c *Client) HasNodeAccess() bool { return c.node != nil }

// Caller is who a request is made as. The zero value has no rights.
type Caller struct {
	Reader access.Reader
	// Token is the pod's, if that is the Reader.
	Token string
}

// get makes no retries: callers pace their own.
func (c *Client) get(as Caller) *rest.Request {
	var req *rest.Request
	switch {
	case as.Reader == access.Driver:
		req = c.own.Get()
	case as.Reader == access.Pod:
		req = c.pods.Get().SetHeader("Authorization", "Bearer "+as.Token)
	case c.nodeUser != "":
		req = c.node.Get().SetHeader(transport.ImpersonateUserHeader, c.nodeUser)
	default:
		req = c.node.Get()
	}
	return req.MaxRetries(0)
}

func (c *Client) resource(as Caller, ref spec.Ref) *rest.Request {
	return c.get(as).Namespace(ref.Namespace).Resource(access.Resource(ref.Kind))
}

// Quiet keeps client-go from logging. At high verbosity it logs response bodies.
func Quiet(ctx context.Context) context.Context {
	return klog.NewContext(ctx, logr.Discard())
}

func send(ctx context.Context, req *rest.Request) rest.Result {
	ctx, cancel := context.WithTimeout(Quiet(ctx), requestTimeout)
	defer cancel()
	return req.Do(ctx)
}

func do(ctx context.Context, req *rest.Request) (runtime.Object, error) {
	result := send(ctx, req)
	// Only Error decodes the server's Status; Get would lose its message.
	if err := result.Error(); err != nil {
		return nil, err
	}
	return result.Get()
}

// Get reads the current version of an object.
func (c *Client) Get(ctx context.Context, as Caller, ref spec.Ref) (runtime.Object, error) {
	return do(ctx, c.resource(as, ref).Name(ref.Name))
}

// GetMetadata is Get without the object's data.
func (c *Client) GetMetadata(ctx context.Context, as Caller, ref spec.Ref) (runtime.Object, error) {
	return do(ctx, c.resource(as, ref).Name(ref.Name).SetHeader("Accept", acceptMetadata))
}

// List reads an object from the server's watch cache, which may be stale.
func (c *Client) List(ctx context.Context, as Caller, ref spec.Ref) (runtime.Object, error) {
	return do(ctx, c.resource(as, ref).VersionedParams(&metav1.ListOptions{FieldSelector: byName(ref), ResourceVersion: "0"}, c.parameters))
}

// byName is the only selector that a Role's resourceNames, or a node's rights, cover.
func byName(ref spec.Ref) string {
	return fields.OneTermEqualSelector(metav1.ObjectNameField, ref.Name).String()
}

// Watch follows one object.
func (c *Client) Watch(ctx context.Context, as Caller, ref spec.Ref, options metav1.ListOptions) (watch.Interface, error) {
	return c.watch(ctx, c.resource(as, ref), byName(ref), options)
}

func (c *Client) watch(ctx context.Context, req *rest.Request, selector string, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch, options.FieldSelector = true, selector
	w, err := req.VersionedParams(&options, c.parameters).Watch(Quiet(ctx))
	// client-go reports a timeout or a dropped connection as an empty watch.
	if _, open := w.(*watch.StreamWatcher); err == nil && !open {
		return nil, errors.New("the connection timed out or was dropped")
	}
	return w, err
}

// Ready asks the server that answers a caller whether it has finished starting.
// Until then it refuses everyone, because it has not loaded its rules.
func (c *Client) Ready(ctx context.Context, as Caller) error {
	client := c.own
	if as.Reader == access.Node {
		client = c.node
	}
	if send(ctx, client.Get().MaxRetries(0).AbsPath("/readyz")).Error() == nil {
		return nil
	}
	// The server's own text lists every one of its checks.
	err := errors.New("it does not pass /readyz")
	if ctx.Err() == nil {
		c.Link.Fail(err)
	}
	return err
}
