//go:build linux

package volume

import (
	"runtime"
	"sync"

	"github.com/keymount/keymount/pkg/node/shared"
)

// tenant bounds the parsing, rendering and writing that one namespace does at
// once, and so the processor time and working memory it can take from others.
// New pods have turns of their own, so they never queue behind updates.
type tenant struct {
	publishes, updates shared.Semaphore

	mu sync.Mutex
	// due are the volumes that wait for one of the workers.
	due     []*volume
	workers int
}

func newTenant() *tenant {
	turns := min(max(runtime.GOMAXPROCS(0)/2, 2), 4)
	return &tenant{publishes: make(shared.Semaphore, turns), updates: make(shared.Semaphore, turns)}
}

// schedule has a volume updated. A few workers do it, because a goroutine for
// each of a node's volumes would spend a tenth of the time growing its stack.
func (t *tenant) schedule(v *volume) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.due = append(t.due, v); t.workers < cap(t.updates) {
		t.workers++
		go t.work()
	}
}

func (t *tenant) work() {
	for v := t.next(); v != nil; v = t.next() {
		if unlock, free := v.m.tryLock(v.target); free {
			v.update()
			unlock()
		} else {
			// A publish can hold the lock for seconds, and the others must not wait for it.
			go v.whenFree(v.update)
		}
	}
}

// next returns nil once the worker is to end.
func (t *tenant) next() (v *volume) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.due) == 0 {
		t.due = nil
		t.workers--
		return nil
	}
	v, t.due = t.due[0], t.due[1:]
	return v
}
