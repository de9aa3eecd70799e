//go:build linux

package main

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// The driver is quiet if it allocates less than quietBytes in quietPeriod.
// That leaves room for kubelet's probes and republishes.
const (
	quietPeriod = 3 * time.Second
	quietBytes  = 512 << 10
)

// returnIdleMemory gives the node back what a burst of work left behind. By
// itself, Go keeps twice the live heap, and a driver is idle nearly always.
func returnIdleMemory(ctx context.Context) {
	heap := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	var atLastLook, atLastReturn uint64
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.Read(heap)
		allocated, live := heap[0].Value.Uint64(), heap[1].Value.Uint64()
		// A collection costs in proportion to the live heap, so the garbage must be worth it.
		if allocated-atLastLook < quietBytes && allocated-atLastReturn > live/2 {
			runtime.GC() // Pooled buffers go only in a second collection.
			debug.FreeOSMemory()
			atLastReturn = allocated
		}
		atLastLook = allocated
	}, quietPeriod)
}
