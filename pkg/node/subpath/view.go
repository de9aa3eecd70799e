//go:build linux

package subpath

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/container"
)

const (
	minRetry = 100 * time.Millisecond
	maxRetry = time.Minute
)

// view is what a Tracker knows of one running container. Each visit to it has a
// goroutine of its own, because a container can make one take for ever.
type view struct {
	name string
	// listed is whether the pod's status shows the container as running.
	listed bool

	visitor *visitor
	// done is not nil while a visit has the visitor.
	done chan outcome
	// awaited is set while the Tracker waits on done, and so needs no notice.
	awaited atomic.Bool

	// The rest is as the last visit left it.
	process *container.Process
	table   *table
	// shows is the Tracker's serial of the files that the container is known to have.
	shows int
	// outdated is whether the container was found with an old file.
	outdated bool
	// err is why a visit failed, until one succeeds.
	err      error
	retry    time.Duration
	retryAt  time.Time
	behindAt time.Time
}

type outcome struct {
	serial int
	err    error
}

func (v *view) start(serial int, e errand, notify func()) {
	done := make(chan outcome, 1)
	v.done = done
	go func() {
		done <- outcome{serial, fault.Guard(func() error { return v.visitor.visit(e) })}
		if !v.awaited.Load() {
			notify()
		}
	}()
}

// collect takes in the outcome of a visit, if one has ended.
func (v *view) collect() {
	select {
	case o := <-v.done:
		v.take(o)
	default:
	}
}

func (v *view) take(o outcome) {
	v.done, v.process, v.outdated = nil, v.visitor.process, errors.Is(o.err, errOutdated)
	if t := v.visitor.table; t != nil {
		if v.table = t; v.name == "" {
			v.name = t.name
		}
	}
	switch {
	case o.err == nil:
		v.shows, v.err, v.retry, v.behindAt = o.serial, nil, 0, time.Time{}
	case !v.outdated:
		v.err = o.err
		v.retry = min(max(2*v.retry, minRetry), maxRetry)
		v.retryAt = time.Now().Add(v.retry)
	}
}

func (v *view) alive() bool { return v.process != nil && v.process.Exists() }

// unseen reports whether the driver has no access to the container's own files.
func (v *view) unseen() bool {
	return errors.Is(v.err, container.ErrNotFound) || errors.Is(v.err, errNoMount)
}

func (v *view) close() {
	if v.done == nil {
		v.visitor.close()
		return
	}
	go func() {
		<-v.done
		v.visitor.close()
	}()
}
