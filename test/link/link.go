// Package link is a TCP relay that stands in for the network between a node
// and its API server.
package link

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Link relays each connection that it accepts to one address.
type Link struct {
	net.Listener
	target      string
	connections atomic.Int64

	mu        sync.Mutex
	roundTrip time.Duration
	perByte   time.Duration
	// pausedUntil holds back everything.
	pausedUntil time.Time
}

// Start listens on an address, which may have port 0, and relays to target.
func Start(address, target string) (*Link, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	if err != nil {
		return nil, err
	}
	l := &Link{Listener: listener, target: target}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			l.connections.Add(1)
			go l.relay(client)
		}
	}()
	return l, nil
}

// Port is the one that the link listens on.
func (l *Link) Port() int { return l.Addr().(*net.TCPAddr).Port }

// Connections counts those accepted so far.
func (l *Link) Connections() int { return int(l.connections.Load()) }

// Shape sets the round trip, and unless it is zero, the rate of each direction of each connection.
func (l *Link) Shape(roundTrip time.Duration, bytesPerSecond int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.roundTrip, l.perByte = roundTrip, 0
	if bytesPerSecond > 0 {
		l.perByte = time.Second / time.Duration(bytesPerSecond)
	}
}

// Pause delivers nothing for a while, and loses nothing.
func (l *Link) Pause(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pausedUntil = time.Now().Add(d)
}

func (l *Link) relay(client net.Conn) {
	server, err := new(net.Dialer).DialContext(context.Background(), "tcp", l.target)
	if err != nil {
		_ = client.Close()
		return
	}
	go l.pump(client, server)
	l.pump(server, client)
}

type packet struct {
	data []byte
	due  time.Time
}

func (l *Link) pump(to, from net.Conn) {
	packets := make(chan packet, 1024)
	go func() {
		defer close(packets)
		var due time.Time
		for buffer := make([]byte, 16<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			due = l.arrival(due, n)
			packets <- packet{append([]byte(nil), buffer[:n]...), due}
		}
	}()
	for p := range packets {
		time.Sleep(time.Until(p.due))
		if _, err := to.Write(p.data); err != nil {
			_ = from.Close() // That ends the packets.
		}
	}
	_ = to.Close()
}

// arrival is when a packet gets through, behind one that does so at previous.
func (l *Link) arrival(previous time.Time, size int) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	due := time.Now().Add(l.roundTrip / 2)
	for _, bound := range []time.Time{previous, l.pausedUntil} {
		if bound.After(due) {
			due = bound
		}
	}
	return due.Add(time.Duration(size) * l.perByte)
}
