//go:build linux

package source

import (
	"sync/atomic"

	"github.com/keymount/keymount/pkg/fault"
)

const (
	// entryBytes is about what an entry's goroutines and open stream cost.
	entryBytes = 56 << 10
	// spareBytes is claimed ahead, because the same object takes a few more bytes
	// in a list or an event, or with a longer version.
	spareBytes = 8 << 10
)

// demand is the size of a response and of the object in it.
type demand struct{ wire, object int64 }

// bytes counts each twice, for a buffer that grows by doubling and for the next version.
func (d demand) bytes() int64 { return entryBytes + 2*d.wire + 2*d.object }

// reserve claims memory for d. The claim never falls below what a version that
// was kept needed, so an update of that size always fits.
func (e *entry) reserve(d demand, keep bool) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	d = demand{max(d.wire, e.wanted.wire), max(d.object, e.wanted.object)}
	if d.bytes() > e.claim.Size() {
		if err := e.claim.Grow(d.bytes() + spareBytes); err != nil {
			e.wanted = e.held
			e.claim.Set(e.heldBytes)
			return fault.Errorf(fault.Limit, "cannot hold %s: %w", e.ref, err)
		}
	}
	if e.wanted = d; keep || e.heldBytes == 0 {
		e.held, e.heldBytes = d, e.claim.Size()
	}
	return nil
}

// meter charges one response, or one watch, to its entry's claim as the bytes
// arrive.
type meter struct {
	entry   *entry
	bytes   atomic.Int64
	refusal atomic.Pointer[error]
}

func (m *meter) count(bytes int) error {
	err := m.entry.reserve(demand{wire: m.bytes.Add(int64(bytes))}, false)
	if err != nil {
		m.refusal.Store(&err)
	}
	return err
}

// keep takes the data of a decoded object, and claims the memory to hold it.
func (m *meter) keep(obj any) (*Object, error) {
	m.bytes.Store(0)
	object, err := newObject(obj)
	if err != nil {
		return nil, err
	}
	return object, m.entry.reserve(demand{object: object.size()}, true)
}

// explain replaces the read error that a refusal caused with the refusal.
func (m *meter) explain(err error) error {
	if refusal := m.refusal.Load(); err != nil && refusal != nil {
		return *refusal
	}
	return err
}
