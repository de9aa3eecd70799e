//go:build linux

package volume

import (
	"errors"
	"reflect"

	"k8s.io/klog/v2"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/node/record"
)

// A volume's record has a note of its health only while its files stand still: when
// it is frozen or stale, or the driver has stopped. So an ordinary update saves nothing.

func noteKey(ref spec.Ref) string { return string(ref.Kind) + "/" + ref.Namespace + "/" + ref.Name }

// note describes the volume's health for the next driver.
func (v *volume) note() *record.Note {
	h := &v.health
	h.mu.Lock()
	defer h.mu.Unlock()
	note := &record.Note{Versions: map[string]string{}, Announced: h.announced != announcement{}}
	for i, version := range h.versions {
		note.Versions[noteKey(v.plan.Refs()[i])] = version
	}
	if h.err != nil {
		note.StaleSince = h.staleSince
	}
	return note
}

// saveNote brings the record's note up to date. If that fails, the next driver
// knows less, and reports the volume as behind until it has read the sources.
func (v *volume) saveNote(stopping bool) {
	// Only the holder of the target's lock sets err.
	err := v.health.err
	if v.spec.Frozen || errors.Is(err, errUnread) {
		return
	}
	rec := v.record
	if rec.Note = nil; err != nil || stopping {
		rec.Note = v.note()
	}
	if reflect.DeepEqual(rec.Note, v.record.Note) {
		return
	}
	if err := v.save(rec); err != nil {
		klog.ErrorS(err, "Could not record a volume's health", "pod", v.podName(), "volume", v.name)
	}
}

// adoptNote takes over what an earlier driver knew, before the volume is tracked.
func (v *volume) adoptNote() {
	h, note := &v.health, v.record.Note
	if note == nil {
		return
	}
	for _, ref := range v.plan.Refs() {
		h.versions = append(h.versions, note.Versions[noteKey(ref)])
	}
	if !note.StaleSince.IsZero() {
		h.err, h.staleSince = errUnread, note.StaleSince
	}
	if note.Announced {
		h.announced.cause = "an earlier driver's"
	}
}
