package kube

import (
	"context"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

// newHTTPClient builds the transport by hand for its timeouts: client-go takes
// 45 s to notice a dead connection, during which every watch would be silent.
func newHTTPClient(config *rest.Config, requests *prometheus.CounterVec) (*http.Client, error) {
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	proxy := config.Proxy
	if proxy == nil {
		proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	transport, err := rest.HTTPWrappersForConfig(config, &observedTransport{requests: requests, next: &http.Transport{
		Proxy:                 proxy,
		DialContext:           (&net.Dialer{Timeout: 3 * time.Second}).DialContext,
		TLSClientConfig:       tlsConfig,
		TLSHandshakeTimeout:   3 * time.Second,
		ResponseHeaderTimeout: 15 * time.Second,
		IdleConnTimeout:       90 * time.Second,
		DisableCompression:    true,
		ForceAttemptHTTP2:     true,
		HTTP2:                 &http.HTTP2Config{SendPingTimeout: 2 * time.Second, PingTimeout: 2 * time.Second},
	}})
	if err != nil {
		return nil, err
	}
	return &http.Client{
		Transport: transport,
		// The API server never redirects these requests, and a token must not travel.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}

// observedTransport counts requests and meters their responses.
type observedTransport struct {
	next     http.RoundTripper
	requests *prometheus.CounterVec
}

func (t *observedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	code := "none"
	if err == nil {
		code = strconv.Itoa(resp.StatusCode)
		if meter, ok := req.Context().Value(meterKey{}).(Meter); ok && resp.StatusCode == http.StatusOK {
			resp.Body = &meteredBody{resp.Body, meter}
		}
	}
	t.requests.WithLabelValues(verb(req), code).Inc()
	return resp, err
}

func verb(req *http.Request) string {
	switch {
	case req.Method == http.MethodPost:
		return "create"
	case strings.Contains(req.URL.RawQuery, "watch=true"):
		return "watch"
	case req.URL.RawQuery != "":
		return "list"
	default:
		return "get"
	}
}

// Meter is told of each part of a response as it arrives. Its error ends the
// response, so an object that does not fit in memory is never read whole.
type Meter func(bytes int) error

type meterKey struct{}

// WithMeter returns a context whose requests report to meter.
func WithMeter(ctx context.Context, meter Meter) context.Context {
	return context.WithValue(ctx, meterKey{}, meter)
}

type meteredBody struct {
	io.ReadCloser
	meter Meter
}

func (b *meteredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if refused := b.meter(n); refused != nil {
		return 0, refused
	}
	return n, err
}
