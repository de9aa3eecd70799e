package fleet

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/keymount/keymount/pkg/status"
)

const (
	statusPort    = "status"
	maxReportSize = 64 << 20
)

// askNodes asks each node's driver through a port-forward.
func (s *Scope) askNodes(ctx context.Context, nodes []*Site) {
	var group errgroup.Group
	group.SetLimit(concurrency)
	for _, n := range nodes {
		group.Go(func() error {
			n.Report, n.Err = s.askNode(ctx, n)
			n.Report.Volumes = slices.DeleteFunc(n.Report.Volumes, func(v status.Volume) bool {
				return s.Namespace != "" && v.Namespace != s.Namespace
			})
			return nil
		})
	}
	_ = group.Wait() // Each node keeps its own error.
}

func (c *Client) askNode(ctx context.Context, n *Site) (status.Report, error) {
	if n.driver == nil {
		return status.Report{}, errors.New("it has pods with Keymount volumes, but no driver pod")
	}
	ctx, cancel := context.WithTimeout(ctx, c.opts.Timeout)
	defer cancel()

	// The dialers take no context, so a dial that hangs is left behind.
	var report status.Report
	done := make(chan error, 1)
	if ctx.Err() == nil {
		go func() { done <- c.fetch(ctx, n.driver, &report) }()
	}
	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
	}
	switch {
	case ctx.Err() != nil:
		return status.Report{}, fmt.Errorf("driver pod %s does not answer in time", n.driver.Name)
	case err != nil:
		return status.Report{}, fmt.Errorf("driver pod %s does not answer: %w", n.driver.Name, err)
	case report.Node != n.Node:
		return status.Report{}, fmt.Errorf("driver pod %s answers for node %q", n.driver.Name, report.Node)
	}
	return report, nil
}

// fetch speaks HTTP on a port-forward stream. It opens no local port, which any
// user of this machine could connect to.
func (c *Client) fetch(ctx context.Context, pod *corev1.Pod, report *status.Report) error {
	port, err := portOf(pod)
	if err != nil {
		return err
	}
	conn, err := c.dial(pod)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })

	open := func(kind string) (httpstream.Stream, error) {
		header := http.Header{}
		header.Set(corev1.StreamType, kind)
		header.Set(corev1.PortHeader, port)
		header.Set(corev1.PortForwardRequestIDHeader, "0")
		return conn.CreateStream(header)
	}
	failure, err := open(corev1.StreamTypeError)
	if err != nil {
		return err
	}
	_ = failure.Close() // Only the writing half.
	reason := make(chan []byte, 1)
	go func() {
		text, _ := io.ReadAll(io.LimitReader(failure, 1024))
		reason <- text
	}()
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return err
	}
	if err = get(ctx, data, report); err != nil {
		_ = data.Reset()
		if text := <-reason; len(text) > 0 {
			return errors.New(string(text))
		}
	}
	return err
}

func portOf(pod *corev1.Pod) (string, error) {
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			if port.Name == statusPort {
				return strconv.Itoa(int(port.ContainerPort)), nil
			}
		}
	}
	return "", fmt.Errorf("it has no port named %q", statusPort)
}

// dial tries WebSockets and then SPDY, as kubectl does.
func (c *Client) dial(pod *corev1.Pod) (httpstream.Connection, error) {
	url := c.api.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("portforward").URL()
	tunnel, err := portforward.NewSPDYOverWebsocketDialerForStreaming(url, c.config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(c.config)
	if err != nil {
		return nil, err
	}
	direct := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, url)
	conn, _, err := portforward.NewFallbackDialerForStreaming(tunnel, direct, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	}).Dial(portforward.PortForwardProtocolV1Name)
	return conn, err
}

func get(ctx context.Context, stream io.ReadWriter, report *status.Report) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost"+status.Path, nil)
	if err != nil {
		return err
	}
	request.Close = true
	if err := request.Write(stream); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(stream, maxReportSize)), request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return json.NewDecoder(response.Body).Decode(report)
}
