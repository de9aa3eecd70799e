package fakeapi

import (
	"context"
	"io"
	"net/http"
	"sync"
	"syscall"

	"k8s.io/client-go/rest"
)

// InMemory returns a server that has no socket, for tests on a fake clock.
// Down, Heal and every fault above the network work as usual.
func InMemory() *Server {
	s := newServer()
	s.memory = &memoryNetwork{handler: s.routes()}
	s.memory.up()
	return s
}

// memoryNetwork is an http.RoundTripper that calls the server's handler.
type memoryNetwork struct {
	handler http.Handler

	mu sync.Mutex
	// alive ends when the server goes down.
	alive context.Context
	end   context.CancelFunc
}

func (m *memoryNetwork) config(token string) *rest.Config {
	return &rest.Config{Host: "http://memory", BearerToken: token, Transport: m}
}

func (m *memoryNetwork) up() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.alive == nil || m.alive.Err() != nil {
		m.alive, m.end = context.WithCancel(context.Background())
	}
}

func (m *memoryNetwork) down() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.end()
}

func (m *memoryNetwork) RoundTrip(req *http.Request) (*http.Response, error) {
	m.mu.Lock()
	alive := m.alive
	m.mu.Unlock()
	if alive.Err() != nil {
		return nil, syscall.ECONNREFUSED
	}
	ctx, hangUp := context.WithCancel(req.Context())
	body, pipe := io.Pipe()
	stop := context.AfterFunc(alive, hangUp)
	context.AfterFunc(ctx, func() {
		stop()
		pipe.CloseWithError(syscall.ECONNRESET)
	})
	w := &memoryWriter{PipeWriter: pipe, header: http.Header{}, status: make(chan int, 1)}
	served := req.Clone(ctx)
	if served.Body == nil {
		served.Body = http.NoBody
	}
	go func() {
		m.handler.ServeHTTP(w, served)
		w.Flush()
		_ = pipe.Close()
	}()
	select {
	case code := <-w.status:
		return &http.Response{StatusCode: code, Status: http.StatusText(code), Header: w.header, Body: memoryBody{body, hangUp}, Request: req}, nil
	case <-ctx.Done():
		return nil, syscall.ECONNRESET
	}
}

type memoryWriter struct {
	*io.PipeWriter
	header http.Header
	status chan int
	once   sync.Once
}

func (w *memoryWriter) Header() http.Header  { return w.header }
func (w *memoryWriter) WriteHeader(code int) { w.once.Do(func() { w.status <- code }) }
func (w *memoryWriter) Flush()               { w.WriteHeader(http.StatusOK) }

func (w *memoryWriter) Write(p []byte) (int, error) {
	w.Flush()
	return w.PipeWriter.Write(p)
}

type memoryBody struct {
	io.Reader
	hangUp context.CancelFunc
}

func (b memoryBody) Close() error {
	b.hangUp()
	return nil
}
