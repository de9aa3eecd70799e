//go:build linux

package kube

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sys/unix"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

// PingIdleConnections has client-go ping a connection that has been silent for
// 2 s, not 30. A ping may still take its usual 15 s, so a slow link or a paused
// server works as it does for kubelet, while a link that acknowledges nothing
// meets the dialer's timeout. client-go takes this setting only from the
// environment, where an operator's own value stands.
func PingIdleConnections() error {
	const variable = "HTTP2_READ_IDLE_TIMEOUT_SECONDS"
	if os.Getenv(variable) != "" {
		return nil
	}
	return os.Setenv(variable, "2")
}

func newDialer() *net.Dialer {
	return &net.Dialer{Timeout: 10 * time.Second, Control: dropWhenUnacknowledged}
}

// dropWhenUnacknowledged has the kernel give up on a connection whose data,
// such as a ping, goes unacknowledged for 6 s.
func dropWhenUnacknowledged(_, _ string, conn syscall.RawConn) (err error) {
	controlErr := conn.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 6000)
	})
	return errors.Join(controlErr, err)
}

// newHTTPClient is rest.HTTPClientFor with a dialer that several clients can share.
func newHTTPClient(config *rest.Config, dial *transport.DialHolder) (*http.Client, error) {
	settings, err := config.TransportConfig()
	if err != nil {
		return nil, err
	}
	settings.DialHolder = dial
	roundTripper, err := transport.New(settings)
	return &http.Client{
		Transport: roundTripper,
		// The API server never redirects these requests, and a token must not travel.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, err
}

// observedTransport counts requests, meters their responses, and tells the link
// whether the server answered.
type observedTransport struct {
	next     http.RoundTripper
	requests *prometheus.CounterVec
	link     *Breaker
}

func (t *observedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		t.requests.WithLabelValues(verb(req), "none").Inc()
		if !errors.Is(req.Context().Err(), context.Canceled) {
			t.link.Fail(err)
		}
		return nil, err
	}
	t.requests.WithLabelValues(verb(req), strconv.Itoa(resp.StatusCode)).Inc()
	switch resp.StatusCode {
	case http.StatusBadGateway, http.StatusServiceUnavailable:
		if req.Method == http.MethodGet { // A write can fail so in a tenant's own webhook.
			t.link.Fail(errors.New("it answers " + resp.Status))
		}
	case http.StatusUnauthorized, http.StatusForbidden:
		// A server that is starting says this too; Ready tells.
	default:
		t.link.Succeed()
	}
	if meter, ok := req.Context().Value(meterKey{}).(Meter); ok && resp.StatusCode == http.StatusOK {
		resp.Body = &meteredBody{resp.Body, meter}
	}
	return resp, nil
}

func verb(req *http.Request) string {
	switch {
	case req.Method == http.MethodPost:
		return "create"
	case req.Method != http.MethodGet:
		return strings.ToLower(req.Method)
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
