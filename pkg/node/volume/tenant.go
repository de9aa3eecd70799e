//go:build linux

package volume

import (
	"runtime"

	"github.com/keymount/keymount/pkg/node/shared"
)

// tenant bounds the parsing, rendering and writing that one namespace does at
// once, and so the processor time and working memory it can take from others.
// New pods have turns of their own, so they never queue behind updates.
type tenant struct {
	publishes, updates shared.Semaphore
}

func newTenant() *tenant {
	turns := min(max(runtime.GOMAXPROCS(0)/2, 2), 4)
	return &tenant{publishes: make(shared.Semaphore, turns), updates: make(shared.Semaphore, turns)}
}
