//go:build linux

package volume

import (
	"errors"
	"reflect"
	"strconv"

	"k8s.io/klog/v2"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/node/reload"
)

// joinReloads gives the volume its place in the queue, with whatever its record owes.
func (v *volume) joinReloads() {
	v.reloads = v.m.Reloads.Join(v.podRef, v.name, v.record.Reload, func() {
		go v.whenFree(func() {
			if !v.closed {
				v.recordReload()
			}
		})
	})
	v.cleanups = append(v.cleanups, v.reloads.Leave)
}

// oweReload comes before a change to a running pod's files, so that a driver
// that is killed after the change leaves the reload to the next.
func (v *volume) oweReload() {
	v.reloads.Changing()
	v.recordReload()
}

// recordReload lets the files and the reload go ahead even if it fails.
func (v *volume) recordReload() {
	rec := v.record
	if rec.Reload = v.reloads.Owed(); reflect.DeepEqual(rec.Reload, v.record.Reload) {
		return
	}
	if err := v.save(rec); err != nil {
		v.m.Metrics.CountError("reload", err)
		klog.ErrorS(err, "Could not record a reload", "pod", v.podName(), "volume", v.name)
	}
}

// running is called once containers may have the files. Only later changes call for a reload.
func (v *volume) running(in inputs, err error) {
	if v.spec.Frozen {
		v.reloads.Updated(reload.Update{})
		return
	}
	v.files.beforeChange = v.oweReload
	v.updated(in, err, err == nil)
}

// updated tells the queue which inputs the volume has dealt with, and whether all it wrote is in place.
func (v *volume) updated(in inputs, err error, inPlace bool) {
	update := reload.Update{Incomplete: !inPlace, Unread: errors.Is(err, errUnread)}
	for i, object := range in.objects {
		if object != nil && v.subscriptions[i].State().Err == nil {
			update.Seen = append(update.Seen, reload.Seen{Ref: v.plan.Refs()[i], Version: object.Version})
		}
	}
	// Kubelet sends no version, but each of a pod's volumes sees the same changes.
	if v.secretName != "" {
		update.Seen = append(update.Seen, reload.Seen{Ref: spec.Ref{Name: v.secretName}, Version: strconv.Itoa(in.secretSerial)})
	}
	v.reloads.Updated(update)
}
