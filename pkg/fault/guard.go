package fault

import (
	"fmt"
	"runtime"
	"strings"
)

// Guard calls work, and turns a panic into an Internal error, so that a bug met
// on one tenant's input fails that job alone. The error says where it happened
// but leaves out the panic's value, which could quote a secret.
func Guard(work func() error) (err error) {
	defer func() {
		if recover() != nil {
			err = Errorf(Internal, "Keymount has a bug at %s; please report it", panicSite())
		}
	}()
	return work()
}

// panicSite names the first few callers outside the runtime.
func panicSite() string {
	var sites []string
	callers := make([]uintptr, 16)
	frames := runtime.CallersFrames(callers[:runtime.Callers(3, callers)])
	for more := true; more && len(sites) < 3; {
		var frame runtime.Frame
		if frame, more = frames.Next(); !strings.HasPrefix(frame.Function, "runtime.") {
			sites = append(sites, fmt.Sprintf("%s:%d", frame.Function[strings.LastIndexByte(frame.Function, '/')+1:], frame.Line))
		}
	}
	return strings.Join(sites, ", from ")
}
