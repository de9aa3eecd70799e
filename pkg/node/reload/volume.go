//go:build linux

package reload

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/reload"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/node/record"
	"github.com/keymount/keymount/pkg/node/source"
	"github.com/keymount/keymount/pkg/status"
)

// Volume is one volume's place in the queue. None of its methods waits for an application.
type Volume struct {
	pod      *pod
	drop     func()
	name     string
	progress func()

	// Guarded by the pod's lock.
	owed *change
	last Update
}

// change is the last change to a volume's files. It stands for earlier ones too.
type change struct {
	// inPlaceAt is the time since boot at which it was complete, and zero until then.
	inPlaceAt time.Duration
	// told has the keys of the actions that have been delivered since.
	told []string
}

// Update is how far a volume has got with its sources.
type Update struct {
	// Incomplete is set if some file, or some container's view of it, is still old.
	Incomplete bool
	// Unread is set until this driver has read all the volume's sources.
	Unread bool
	// Seen leaves out the sources that cannot be read, since they are not worth waiting for.
	Seen []Seen
}

// Seen is a version of a source that a volume has dealt with, if only by refusing it.
type Seen struct {
	Ref     spec.Ref
	Version string
}

// Join adds a volume, with what its record says is owed. progress is called, and
// must not block, when a delivery may have changed the result of Owed.
func (q *Queue) Join(ref source.PodRef, name string, owed *record.Reload, progress func()) *Volume {
	p, drop := q.pods.Get(ref, func() *pod { return q.newPod(ref) })
	p.following.Do(p.follow)
	v := &Volume{pod: p, drop: drop, name: name, progress: progress, last: Update{Unread: true}}
	if owed != nil {
		v.owed = &change{inPlaceAt: owed.InPlaceAt, told: slices.Clone(owed.Told)}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.volumes = append(p.volumes, v)
	return v
}

// Introduce gives the queue the pod that a publish has read, which its watch may not
// have yet. It returns the faults of the pod's annotation.
func (v *Volume) Introduce(pod *corev1.Pod) error {
	_, err := v.pod.queue.rules(pod)
	v.pod.mu.Lock()
	defer v.pod.mu.Unlock()
	if v.pod.object == nil {
		v.pod.take(keep(pod))
	}
	return err
}

// Leave removes the volume. An attempt under way ends with the pod's last volume.
func (v *Volume) Leave() {
	p := v.pod
	p.mu.Lock()
	p.volumes = slices.DeleteFunc(p.volumes, func(other *Volume) bool { return other == v })
	p.advance()
	p.mu.Unlock()
	v.drop()
}

// Changing must be called before a running pod's files change, and Owed be recorded after it.
func (v *Volume) Changing() {
	p := v.pod
	p.mu.Lock()
	defer p.mu.Unlock()
	v.owed = &change{}
	if p.settled(v) {
		v.owed = nil
		return
	}
	for _, d := range p.deliveries {
		if d.rule.Counts(v.name) {
			d.startAfresh()
		}
	}
}

// Updated must be called after each update, whether or not it changed anything.
func (v *Volume) Updated(update Update) {
	p := v.pod
	p.mu.Lock()
	defer p.mu.Unlock()
	v.last = update
	if v.owed != nil && v.owed.inPlaceAt == 0 && !update.Incomplete {
		v.owed.inPlaceAt = uptime()
	}
	p.advance()
}

// Owed returns what a later driver must pass to Join, or nil if nothing is owed.
func (v *Volume) Owed() *record.Reload {
	v.pod.mu.Lock()
	defer v.pod.mu.Unlock()
	if v.owed == nil {
		return nil
	}
	return &record.Reload{InPlaceAt: v.owed.inPlaceAt, Told: slices.Clone(v.owed.told)}
}

// Lags describes the reloads that the volume's changes still call for.
func (v *Volume) Lags() []status.Lag {
	p := v.pod
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case v.owed == nil:
		return nil
	case p.object == nil:
		return []status.Lag{{Reason: status.ReloadPending, Message: "the driver has not read the pod from the API server yet, to see whether it asks for a reload"}}
	case p.fault != nil:
		return []status.Lag{{Reason: status.ReloadFailed, Message: p.fault.Error()}}
	}
	var lags []status.Lag
	for _, rule := range p.rules {
		if !v.owes(rule) {
			continue
		}
		lag := status.Lag{Reason: status.ReloadPending, Container: rule.Container, Message: fmt.Sprintf("%s has not been delivered yet", rule)}
		switch d := p.deliveries[rule.Action]; {
		case v.owed.inPlaceAt == 0:
			lag.Message = fmt.Sprintf("%s waits until all the volume's files are in place", rule)
		case d == nil || d.err == nil:
		case d.failed:
			lag.Reason, lag.Message = status.ReloadFailed, d.failure()
		default:
			lag.Message = fmt.Sprintf("%s waits: %v", rule, d.err)
		}
		lags = append(lags, lag)
	}
	return lags
}

// owes reports whether the volume has a change that the rule has yet to announce.
func (v *Volume) owes(rule reload.Rule) bool {
	return v.owed != nil && rule.Counts(v.name) && !slices.Contains(v.owed.told, key(rule.Action))
}

// key names an action in records.
func key(a reload.Action) string {
	return fmt.Sprint(a.Container, " ", a.Signal, " ", a.Port, " ", a.Process, a.Path)
}
