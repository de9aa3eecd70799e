// Package fakeclock readies a test binary for testing/synctest.
package fakeclock

import (
	"runtime"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// Prepare is for TestMain.
func Prepare() {
	// A bubble's timers share one context of the race detector, which crashes if two fire in parallel.
	runtime.GOMAXPROCS(1)
	// The stock handler paces errors by the real clock, and would sleep for years on a fake one.
	utilruntime.ErrorHandlers = nil //nolint:reassign // It is the library's documented hook.
}
