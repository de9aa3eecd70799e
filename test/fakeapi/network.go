package fakeapi

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync/atomic"
)

// Down closes every connection and refuses new ones.
func (s *Server) Down() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.memory != nil {
		s.memory.down()
	}
	if s.listener != nil {
		_ = s.listener.Close()
		s.listener = nil
	}
	for c := range s.conns {
		_ = c.Conn.Close()
	}
	s.endBlackHole()
}

// BlackHole loses all traffic without a word. The connections that are open
// stay dead even after Heal, as when a firewall forgets them; new ones hang
// until then.
func (s *Server) BlackHole() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.faults.blackHole == nil {
		s.faults.blackHole = make(chan struct{})
	}
	for c := range s.conns {
		c.dead.Store(true)
	}
}

func (s *Server) endBlackHole() {
	if s.faults.blackHole != nil {
		close(s.faults.blackHole)
		s.faults.blackHole = nil
	}
}

func (s *Server) listen() error {
	if s.memory != nil {
		s.memory.up()
		return nil
	}
	if s.listener != nil {
		return nil
	}
	tcp, err := new(net.ListenConfig).Listen(context.Background(), "tcp", s.address.String())
	if err != nil {
		return fmt.Errorf("starting the API server: %w", err)
	}
	s.listener = tcp
	go func() { _ = s.http.Serve(tls.NewListener(listener{tcp, s}, s.http.TLSConfig)) }() // Down ends it.
	return nil
}

type listener struct {
	net.Listener
	server *Server
}

func (l listener) Accept() (net.Conn, error) {
	tcp, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	s := l.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener != l.Listener {
		_ = tcp.Close()
		return nil, net.ErrClosed
	}
	c := &conn{Conn: tcp, server: s, reachable: s.faults.blackHole}
	s.conns[c] = struct{}{}
	return c, nil
}

type conn struct {
	net.Conn
	server    *Server
	reachable <-chan struct{} // nil if it was from the start
	dead      atomic.Bool
}

func (c *conn) Read(p []byte) (int, error) {
	if c.reachable != nil {
		<-c.reachable
	}
	for {
		if n, err := c.Conn.Read(p); err != nil || !c.dead.Load() {
			return n, err
		}
	}
}

func (c *conn) Write(p []byte) (int, error) {
	if c.dead.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *conn) Close() error {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	delete(c.server.conns, c)
	return c.Conn.Close()
}
