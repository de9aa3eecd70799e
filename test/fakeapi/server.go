// Package fakeapi is an in-process Kubernetes API server for Secrets,
// ConfigMaps, Services, Pods and Events. Unlike client-go's fake clientset it is reached
// over HTTP/2, checks tokens and RBAC, applies field selectors, and fails in
// the ways that a real server and its network do.
package fakeapi

import (
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

// Server is a running API server. Its methods are safe for concurrent use.
type Server struct {
	codec    codec
	address  netip.AddrPort
	ca       []byte
	identity atomic.Pointer[tls.Certificate]
	// One of these is set.
	http   *http.Server
	memory *memoryNetwork

	mu       sync.Mutex
	store    store
	watchers map[*watcher]struct{}
	tokens   map[string]credential
	rules    map[Rule]struct{}
	requests []Request
	faults   faults
	listener net.Listener // nil while down
	conns    map[*conn]struct{}
}

func newServer() *Server {
	return &Server{
		codec:    newCodec(),
		store:    newStore(),
		watchers: map[*watcher]struct{}{},
		tokens:   map[string]credential{},
		rules:    map[Rule]struct{}{},
		conns:    map[*conn]struct{}{},
	}
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/readyz", s.serveReady)
	mux.HandleFunc("/api/v1/{resource}", s.serve)
	mux.HandleFunc("/api/v1/namespaces/{namespace}/{resource}", s.serve)
	mux.HandleFunc("/api/v1/namespaces/{namespace}/{resource}/{name}", s.serve)
	return mux
}

// Start serves on a loopback address of the server's own, so that nothing else
// takes its port while it is down.
func Start() (*Server, error) {
	ip := [4]byte{127}
	_, _ = rand.Read(ip[1:]) // It never fails.
	ip[3] = ip[3]%254 + 1
	s := newServer()
	s.address = netip.AddrPortFrom(netip.AddrFrom4(ip), 6443)
	if err := s.ReplaceCA(); err != nil {
		return nil, err
	}
	s.http = &http.Server{
		Handler: s.routes(),
		TLSConfig: &tls.Config{
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.identity.Load(), nil },
			ClientAuth:     tls.RequestClientCert, NextProtos: []string{"h2", "http/1.1"},
		},
		ReadHeaderTimeout: time.Hour,
		// Killed clients and injected faults break handshakes all the time.
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	return s, s.Heal()
}

// ReplaceCA gives new connections a certificate from a new authority, which Config then names.
func (s *Server) ReplaceCA() error {
	chain, key, err := cert.GenerateSelfSignedCertKey(s.Host(), nil, nil)
	if err != nil {
		return fmt.Errorf("making a certificate: %w", err)
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return fmt.Errorf("loading the certificate: %w", err)
	}
	s.ca = chain
	s.identity.Store(&pair)
	return nil
}

// Close stops the server for good.
func (s *Server) Close() {
	s.Down()
	if s.http != nil {
		_ = s.http.Close() // Its listener is closed already.
	}
}

// Host is the server's IP address.
func (s *Server) Host() string { return s.address.Addr().String() }

// Config is a client configuration that presents the token.
func (s *Server) Config(token string) *rest.Config {
	if s.memory != nil {
		return s.memory.config(token)
	}
	return &rest.Config{
		Host:            "https://" + s.address.String(),
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAData: s.ca},
	}
}
