// Package shared has the two ways in which volumes share things: a value that
// lives while anyone holds it, and a limited number of turns.
package shared

import "sync"

// Map holds each value for as long as someone holds it. The zero value is empty.
type Map[K comparable, V any] struct {
	mu    sync.Mutex
	items map[K]*item[V]
}

type item[V any] struct {
	value   *V
	holders int
}

// Get returns the value for key, made by create if nobody holds one. The last
// drop removes it, and calls its Close method if it has one.
func (m *Map[K, V]) Get(key K, create func() *V) (value *V, drop func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	held := m.items[key]
	if held == nil {
		if m.items == nil {
			m.items = map[K]*item[V]{}
		}
		held = &item[V]{value: create()}
		m.items[key] = held
	}
	held.holders++
	return held.value, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if held.holders--; held.holders == 0 {
			delete(m.items, key)
			if closer, ok := any(held.value).(interface{ Close() }); ok {
				closer.Close()
			}
		}
	}
}
