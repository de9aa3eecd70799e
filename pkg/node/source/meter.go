package source

import (
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/keymount/keymount/pkg/fault"
)

// entryBytes is about what an entry's goroutines and open stream cost.
const entryBytes = 64 << 10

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
	if err := e.claim.Grow(d.bytes()); err != nil {
		if e.wanted != e.held {
			e.wanted = e.held
			e.claim.Set(e.held.bytes())
		}
		return fault.Errorf(fault.Limit, "cannot hold %s: %w", e.ref, err)
	}
	if e.wanted = d; keep {
		e.held = d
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

// keep trims a decoded object and claims the memory to hold it.
func (m *meter) keep(obj runtime.Object) (*Object, error) {
	m.bytes.Store(0)
	object, err := trim(obj)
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
