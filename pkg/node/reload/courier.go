//go:build linux

package reload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/reload"
	"github.com/keymount/keymount/pkg/node/container"
	"github.com/keymount/keymount/pkg/node/shared"
)

const (
	// tick is the unit of a process's start time.
	tick = 10 * time.Millisecond
	// startUp is how long a container that is not ready is taken to be starting.
	// Later, old files may be why it is not ready.
	startUp = time.Minute
)

// Job is an action, and the change that calls for it.
type Job struct {
	// Rule has only the volumes that have changed.
	reload.Rule
	Pod *corev1.Pod
	// InPlaceAt is the time since boot at which they were all in place.
	InPlaceAt time.Duration
}

// Courier delivers the jobs of one pod.
type Courier interface {
	// Prepare looks up what the rules will need, so that a change does not wait for that.
	Prepare(*corev1.Pod, []reload.Rule)
	// Deliver returns neither told nor an error if no running process is older than the change.
	Deliver(context.Context, Job) (told bool, err error)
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
	processes
	// turns are its namespace's.
	turns shared.Semaphore
}

// Couriers returns a Config.NewCourier for the node's containers.
func Couriers(finder *container.Finder) func(shared.Semaphore) Courier {
	return func(turns shared.Semaphore) Courier { return &courier{processes{finder: finder}, turns} }
}

func (c *courier) Prepare(pod *corev1.Pod, rules []reload.Rule) {
	wanted := map[processKey]bool{}
	for _, rule := range rules {
		for _, r := range readers(pod, rule) {
			if r.status.State.Running != nil {
				wanted[processKey{r.status.ContainerID, rule.Process}] = true
			}
		}
	}
	c.keepOnly(wanted)
	for key := range wanted {
		_, _ = c.get(key) // A delivery looks again, and reports the error.
	}
}

func (c *courier) Deliver(ctx context.Context, job Job) (told bool, err error) {
	for _, r := range readers(job.Pod, job.Rule) {
		process, findErr := c.find(job, r)
		if process == nil {
			err = cmp.Or(err, findErr)
			continue
		}
		if job.Signal == "" {
			err = c.request(ctx, job, process, r)
		} else {
			err = c.turns.With(ctx, func() error { return signal(job, process, r) })
		}
		if errors.Is(err, container.ErrNotFound) {
			err = missing(job, r)
		}
		return err == nil, err
	}
	return false, err
}

// find returns the container's process that may hold old files, or nil if there is none.
func (c *courier) find(job Job, r reader) (*container.Process, error) {
	if r.status.State.Running == nil {
		if r.over || r.endedAfter(time.Now().Add(job.InPlaceAt-uptime())) {
			return nil, nil
		}
		// The status lags, so a process may have started and read the old files.
		return nil, &EarlyError{error: fmt.Errorf("container %q is not running; its next start settles this", r.name)}
	}
	process, err := c.get(processKey{r.status.ContainerID, job.Process})
	switch {
	case errors.Is(err, container.ErrNotFound):
		return nil, missing(job, r)
	case err != nil:
		return nil, err
	case started(process) > job.InPlaceAt:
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
	if err != nil {
		return err
	}
	// A process dies of a signal that it does not catch, or, as the first of its namespace, ignores it.
	if caught, _ := strconv.ParseUint(mask, 16, 64); caught&(1<<(number-1)) == 0 {
		return &EarlyError{errors.New("the process does not handle that signal; if it only starts the application, name that with process"), r.status.Ready}
	}
	return process.Signal(number)
}

// request gives up its turn before it waits for the application.
func (c *courier) request(ctx context.Context, job Job, process *container.Process, r reader) error {
	var l loopback
	defer l.close()
	if err := c.turns.With(ctx, func() error { return process.InNetwork(func() error { return l.open(job.Port) }) }); err != nil {
		return err
	}
	err := l.post(ctx, job.Port, job.Path)
	if err == nil || !errors.Is(err, errNotListening) && !starting(r, process) {
		return err
	}
	// Any container of the pod may be the one that listens.
	return &EarlyError{err, !slices.ContainsFunc(containersOf(job.Pod), func(other reader) bool { return !other.over && !other.status.Ready })}
}
