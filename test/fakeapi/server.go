// Package fakeapi is an in-process Kubernetes API server for Secrets,
// ConfigMaps, Pods and Events. Unlike client-go's fake clientset it is reached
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
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

// Server is a running API server. Its methods are safe for concurrent use.
type Server struct {
	codec   codec
	address netip.AddrPort
	ca      []byte
	http    *http.Server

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

// Start serves on a loopback address of the server's own, so that nothing else
// takes its port while it is down.
func Start() (*Server, error) {
	ip := [4]byte{127}
	_, _ = rand.Read(ip[1:]) // It never fails.
	ip[3] = ip[3]%254 + 1
	s := &Server{
		codec:    newCodec(),
		address:  netip.AddrPortFrom(netip.AddrFrom4(ip), 6443),
		store:    newStore(),
		watchers: map[*watcher]struct{}{},
		tokens:   map[string]credential{},
		rules:    map[Rule]struct{}{},
		conns:    map[*conn]struct{}{},
	}
	chain, key, err := cert.GenerateSelfSignedCertKey(s.Host(), nil, nil)
	if err != nil {
		return nil, fmt.Errorf("making a certificate: %w", err)
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("loading the certificate: %w", err)
	}
	s.ca = chain

	mux := http.NewServeMux()
	mux.HandleFunc("/api/v1/{resource}", s.serve)
	mux.HandleFunc("/api/v1/namespaces/{namespace}/{resource}", s.serve)
	mux.HandleFunc("/api/v1/namespaces/{namespace}/{resource}/{name}", s.serve)
	s.http = &http.Server{
		Handler:           mux,
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2", "http/1.1"}},
		ReadHeaderTimeout: time.Hour,
		// Killed clients and injected faults break handshakes all the time.
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	return s, s.Heal()
}

// Close stops the server for good.
func (s *Server) Close() {
	s.Down()
	_ = s.http.Close() // Its listener is closed already.
}

// Host is the server's IP address.
func (s *Server) Host() string { return s.address.Addr().String() }

// Config is a client configuration that presents the token.
func (s *Server) Config(token string) *rest.Config {
	return &rest.Config{
		Host:            "https://" + s.address.String(),
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAData: s.ca},
	}
}
