//go:build linux

// Package subpath keeps what running containers see of a volume in step with it.
//
// A directory follows by itself. A file that is mounted by subPath does not: the
// mount is of one inode, and the volume replaces files rather than rewrite them
// under a reader. So the driver enters the container and replaces the mount.
//
// The package also checks that each container mounts the volume itself. One in a
// sandbox may have a copy, and then nothing can be said of what it reads.
package subpath

import (
	"path"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/node/atomicdir"
	"github.com/keymount/keymount/pkg/node/container"
	"github.com/keymount/keymount/pkg/status"
)

// patience is how long an update waits for a container before it goes on without it.
const patience = 20 * time.Millisecond

// Config describes one volume.
type Config struct {
	Finder *container.Finder
	// PodDir is kubelet's directory for the pod, and Volume the name in its spec.
	PodDir, PodUID, Volume string
	// SubPaths are the parts of the volume that containers mount, sorted.
	SubPaths []string
	// Device is the number of the volume's tmpfs.
	Device uint64
	// WithRoot lends a descriptor of the volume, to any goroutine.
	WithRoot func(use func(root int) error) error
	// Location is where a subPath is, below the root.
	Location func(subPath string) string
	// Pod returns the result of Keep, or nil.
	Pod func() *corev1.Pod
	// BeforeChange is called before the volume or a container's file changes.
	BeforeChange func()
	// Notify asks for a call of Settle. It must not block.
	Notify func()
}

// Tracker follows the containers of one volume. It is the atomicdir.Readers of
// each write, and Settle follows each. Only Lags is safe for concurrent use.
type Tracker struct {
	Config
	views map[string]*view

	// published is whether containers may have the volume, and changed whether
	// it has changed since.
	published, changed bool
	// serial counts the versions of the subPath files, from 1.
	serial     int
	replacedAt time.Time

	searching atomic.Bool
	found     atomic.Pointer[[]string]
	lags      atomic.Pointer[[]status.Lag]
}

// New returns a Tracker for a volume that has yet to be written.
func New(config Config) *Tracker {
	return &Tracker{Config: config, views: map[string]*view{}, serial: 1}
}

// Adopt is for a volume that an earlier driver wrote, and may have left half updated.
func (t *Tracker) Adopt() {
	t.published, t.changed = true, true
	if len(t.SubPaths) > 0 {
		t.replacedAt = time.Now()
	}
	t.lags.Store(&[]status.Lag{podUnknown()})
}

// Changing notes that the volume is about to be written.
func (t *Tracker) Changing() {
	t.changed = t.published
	t.BeforeChange()
}

// Replaced mounts the volume's new subPath files in its containers.
func (t *Tracker) Replaced() {
	t.serial++
	t.replacedAt = time.Now()
	var started []*view
	for _, v := range t.views {
		v.collect()
		// One that is busy, unseen or failing has its turn in Settle.
		if v.done == nil && v.table != nil && v.err == nil {
			v.awaited.Store(true)
			t.visit(v, true)
			started = append(started, v)
		}
	}
	timeout := time.NewTimer(patience)
	defer timeout.Stop()
	for _, v := range started {
		select {
		case o := <-v.done:
			v.take(o)
		case <-timeout.C:
			timeout.Reset(0)
		}
		v.awaited.Store(false)
	}
}

// Result is the state of a volume's containers.
type Result struct {
	// Behind is whether a running container may still have an old subPath file.
	Behind bool
	// Err is why one has had it for a while.
	Err error
	// Again, unless zero, is when Settle must next be called.
	Again time.Duration
}

// Settle starts whatever is still to be done in containers, and waits for none
// of it. stuck is from the last write.
func (t *Tracker) Settle(stuck []atomicdir.Stuck) Result {
	t.published = true
	for _, v := range t.views {
		v.collect()
	}
	t.list()
	var r report
	for _, v := range t.views {
		if v.shows == t.serial || v.done != nil {
			continue
		}
		if wait := time.Until(v.retryAt); wait > 0 {
			r.after(wait)
		} else if v.outdated {
			t.BeforeChange()
			t.visit(v, true)
		} else {
			t.visit(v, false)
		}
	}
	starting := t.startingOnOld()
	if len(starting) > 0 {
		r.after(t.search())
	}
	t.describe(&r, starting, stuck)
	t.lags.Store(&r.lags)
	return r.Result
}

// list gives each running container a view, and drops those of the others.
func (t *Tracker) list() {
	for _, v := range t.views {
		v.listed = false
	}
	for u := range users(t.Pod()) {
		if u.status.State.Running != nil && u.status.ContainerID != "" {
			v := t.view(path.Base(u.status.ContainerID))
			v.name, v.listed = u.Name, true
		}
	}
	for id, v := range t.views {
		if firstVisit := v.done != nil && v.process == nil; !v.listed && !firstVisit && !v.alive() {
			v.close()
			delete(t.views, id)
		}
	}
	if found := t.found.Swap(nil); found != nil {
		for _, id := range *found {
			t.view(id)
		}
	}
}

func (t *Tracker) view(id string) *view {
	if t.views[id] == nil {
		t.views[id] = &view{visitor: &visitor{Config: &t.Config, id: id}}
	}
	return t.views[id]
}

func (t *Tracker) visit(v *view, replace bool) {
	e := errand{replace: replace, binds: t.bindsOf(v.name)}
	if pod := t.Pod(); pod != nil && pod.Spec.HostUsers != nil && !*pod.Spec.HostUsers {
		e.maxDepth = 1
	}
	v.start(t.serial, e, t.Notify)
}

// Lags says which containers may not have what the volume holds.
func (t *Tracker) Lags() []status.Lag {
	if lags := t.lags.Load(); lags != nil {
		return *lags
	}
	return nil
}

// Close lets go of the containers, and changes nothing in them.
func (t *Tracker) Close() {
	for _, v := range t.views {
		v.close()
	}
	t.views = nil
}
