//go:build linux

package reload

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// postTo makes a request to a server of the test's own, which answers as told.
func postTo(ctx context.Context, t *testing.T, answer func(net.Conn, *http.Request)) error {
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		conn, err := listener.Accept()
		if !assert.NoError(t, err) {
			return
		}
		defer conn.Close()
		if request, err := http.ReadRequest(bufio.NewReader(conn)); assert.NoError(t, err) {
			answer(conn, request)
		}
	}()
	var l loopback
	port := listener.Addr().(*net.TCPAddr).AddrPort().Port()
	require.NoError(t, l.open(port))
	defer l.close()
	return l.post(ctx, port, "/-/reload?all=1")
}

func TestTheRequestCarriesNothingButItsPath(t *testing.T) {
	t.Parallel()
	require.NoError(t, postTo(t.Context(), t, func(conn net.Conn, r *http.Request) {
		assert.Equal(t, "POST /-/reload?all=1", r.Method+" "+r.RequestURI)
		assert.Equal(t, http.Header{"User-Agent": {"keymount"}, "Content-Length": {"0"}, "Connection": {"close"}}, r.Header)
		_, _ = io.WriteString(conn, "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 204 No Content\r\n\r\n")
	}))
}

func TestNoErrorQuotesTheAnswer(t *testing.T) {
	t.Parallel()
	for answer, want := range map[string]string{
		"HTTP/1.1 500 hunter2\r\nContent-Length: 7\r\n\r\nhunter2": "status 500",
		"HTTP/1.1 307 Moved\r\nLocation: /hunter2\r\n\r\n":         "status 307",
		"hunter2 hunter2\r\n":                "no HTTP answer",
		"HTTP/1.1 200 OK\r\nhunter2\r\n\r\n": "no HTTP answer",
		"":                                   "no HTTP answer",
	} {
		err := postTo(t.Context(), t, func(conn net.Conn, _ *http.Request) { _, _ = io.WriteString(conn, answer) })
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestAnEndlessAnswerIsCutShort(t *testing.T) {
	t.Parallel()
	flood := func(start, repeated string) error {
		return postTo(t.Context(), t, func(conn net.Conn, _ *http.Request) {
			for _, err := io.WriteString(conn, start); err == nil; {
				_, err = io.WriteString(conn, strings.Repeat(repeated, 100))
			}
		})
	}
	assert.NoError(t, flood("HTTP/1.1 200 OK\r\n\r\n", "body"))
	assert.ErrorContains(t, flood("HTTP/1.1 200 OK\r\n", "A: b\r\n"), "at most 16 KiB")
	assert.ErrorContains(t, flood("", "HTTP/1.1 102 Processing\r\n\r\n"), "at most 16 KiB")
}

func TestASilentApplicationIsGivenUpOn(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	assert.ErrorContains(t, postTo(ctx, t, func(conn net.Conn, _ *http.Request) {
		cancel()
		_, _ = io.Copy(io.Discard, conn)
	}), "did not answer")
}
