//go:build linux

package reload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/reload"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/node/container"
)

const (
	// tick is the unit of a process's start time.
	tick = 10 * time.Millisecond
	// nameLength is how much of a process's name the kernel keeps.
	nameLength = 15
	// startUp is how long a container that is not ready is taken to be starting.
	// Later, old files may be why it is not ready.
	startUp = time.Minute
)

// Job is an action, and the change that calls for it.
type Job struct {
	reload.Action
	Pod *corev1.Pod
	// Volumes have changed, and were all in place at InPlaceAt since boot.
	Volumes   []string
	InPlaceAt time.Duration
}

// Courier delivers the jobs of one pod, one at a time for each action.
type Courier interface {
	// Send does what needs no waiting, and returns the rest, which the caller
	// must run. Both results are nil if no running process is older than the change.
	Send(Job) (answer func(context.Context) error, err error)
	Close()
}

// EarlyError is an application that cannot be told yet.
type EarlyError struct {
	error
	// Ready is set if kubelet considers its start-up over.
	Ready bool
}

// uptime is the clock of processes' start times. Unlike the date, it never jumps.
func uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // It fails only for an unknown clock.
	return time.Duration(now.Nano())
}

// courier reaches the processes of real containers.
type courier struct {
	finder *container.Finder

	mu sync.Mutex
	// kept saves each action a search of the node's processes. It is nil after Close.
	kept map[reload.Action]*container.Process
}

// Couriers returns a maker of couriers for the node's containers.
func Couriers(finder *container.Finder) func() Courier {
	return func() Courier { return &courier{finder: finder, kept: map[reload.Action]*container.Process{}} }
}

func (c *courier) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, process := range c.kept {
		process.Close()
	}
	c.kept = nil
}

func (c *courier) Send(job Job) (func(context.Context) error, error) {
	var unsure error
	for _, reader := range readers(job) {
		switch process, err := c.find(job, reader); {
		case err != nil:
			unsure = err
		case process == nil:
		case job.Signal == "":
			defer c.keep(job.Action, process)
			return request(job, process, reader)
		default:
			defer c.keep(job.Action, process)
			if err := signal(job, process, reader); err != nil {
				return nil, err
			}
			return func(context.Context) error { return nil }, nil
		}
	}
	return nil, unsure
}

// find returns the container's process that may hold old files, or nil if there
// is none. The caller keeps it.
func (c *courier) find(job Job, r reader) (*container.Process, error) {
	if r.status.State.Running == nil {
		if r.over || r.endedAfter(time.Now().Add(job.InPlaceAt-uptime())) {
			return nil, nil
		}
		// The status lags, so a process may have started and read the old files.
		return nil, &EarlyError{error: fmt.Errorf("container %q is not running; its next start settles this", r.name)}
	}
	process, err := c.take(job.Action, r.status.ContainerID)
	switch {
	case errors.Is(err, container.ErrNotFound):
		return nil, missing(job, r)
	case err != nil:
		return nil, err
	case started(process) > job.InPlaceAt:
		c.keep(job.Action, process)
		return nil, nil
	}
	return process, nil
}

func missing(job Job, r reader) error {
	if job.Process != "" {
		return &EarlyError{errors.New("the container has no process of that name; use the name in /proc/PID/comm"), r.status.Ready}
	}
	return &EarlyError{fmt.Errorf("container %q has no process on the node; if it runs in a sandbox, restart the pod", r.name), r.status.Ready}
}

func started(process *container.Process) time.Duration { return time.Duration(process.Started) * tick }

// take returns the kept process if it is still the one meant, and otherwise searches.
func (c *courier) take(action reload.Action, containerID string) (*container.Process, error) {
	c.mu.Lock()
	process := c.kept[action]
	delete(c.kept, action)
	c.mu.Unlock()
	if process != nil {
		if strings.HasSuffix(containerID, process.ID) && process.Alive() && hasName(process, action.Process) {
			return process, nil
		}
		process.Close()
	}
	if action.Process != "" {
		return c.finder.Named(containerID, action.Process)
	}
	return c.finder.First(containerID)
}

// hasName is true of any process for the name "".
func hasName(process *container.Process, name string) bool {
	if name == "" {
		return true
	}
	have, err := process.Status("Name")
	return err == nil && have == name[:min(len(name), nameLength)]
}

func (c *courier) keep(action reload.Action, process *container.Process) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Only edits to the annotation can bring this many actions.
	if c.kept == nil || len(c.kept) >= spec.MaxReloadEntries {
		process.Close()
		return
	}
	c.kept[action] = process
}

// starting reports whether the container's probes say that it is still starting.
func starting(r reader, process *container.Process) bool {
	return r.status.Started != nil && !*r.status.Started || !r.status.Ready && uptime()-started(process) < startUp
}

func signal(job Job, process *container.Process, r reader) error {
	// Go and Java catch signals from their first instruction, and exit on a
	// SIGHUP until the program asks for it. Only its probes can tell.
	if starting(r, process) {
		return &EarlyError{error: errors.New("the container is still starting")}
	}
	number := unix.SignalNum("SIG" + job.Signal)
	mask, err := process.Status("SigCgt")
	if err == nil {
		// A process dies of a signal that it does not catch, or, as the first of its namespace, ignores it.
		if caught, _ := strconv.ParseUint(mask, 16, 64); caught&(1<<(number-1)) == 0 {
			return &EarlyError{errors.New("the process does not handle that signal; if it only starts the application, name that with process"), r.status.Ready}
		}
		err = process.Signal(number)
	}
	if errors.Is(err, container.ErrNotFound) {
		return missing(job, r)
	}
	return err
}

func request(job Job, process *container.Process, r reader) (func(context.Context) error, error) {
	var l loopback
	if err := process.InNetwork(func() error { return l.open(job.Port) }); err != nil {
		l.close()
		if errors.Is(err, container.ErrNotFound) {
			err = missing(job, r)
		}
		return nil, err
	}
	// Any container of the pod may be the one that listens.
	ready := !slices.ContainsFunc(containersOf(job.Pod), func(other reader) bool { return !other.over && !other.status.Ready })
	early := starting(r, process)
	return func(ctx context.Context) error {
		err := l.post(ctx, job.Port, job.Path)
		if err != nil && (early || errors.Is(err, errNotListening)) {
			return &EarlyError{err, ready}
		}
		return err
	}, nil
}
