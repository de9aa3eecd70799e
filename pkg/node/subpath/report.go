//go:build linux

package subpath

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/atomicdir"
	"github.com/keymount/keymount/pkg/status"
)

// grace is how long a container can be behind before its volume is stale. One
// that has just ended looks unseen until the pod's status says so.
const grace = 5 * time.Second

// report is a Result in the making.
type report struct {
	Result
	lags []status.Lag
}

func (r *report) after(delay time.Duration) {
	if r.Again == 0 || delay < r.Again {
		r.Again = delay
	}
}

func (r *report) add(reason status.LagReason, container, format string, args ...any) {
	r.lags = append(r.lags, status.Lag{Reason: reason, Container: container, Message: fmt.Sprintf(format, args...)})
}

// addLasting is add for what the driver cannot settle, and a new pod would.
func (r *report) addLasting(reason status.LagReason, container, format string, args ...any) {
	r.add(reason, container, format, args...)
	r.lags[len(r.lags)-1].Restart = true
}

// fail makes the last lag the volume's error too.
func (r *report) fail() {
	lag := r.lags[len(r.lags)-1]
	// The choice is the same each time, so that it makes only one Event.
	if err := fault.Errorf(fault.SubPath, "container %q: %s", lag.Container, lag.Message); r.Err == nil || err.Error() < r.Err.Error() {
		r.Err = err
	}
}

func podUnknown() status.Lag {
	return status.Lag{Reason: status.ContainerUnseen, Message: "the driver has yet to learn the pod's containers from the API server"}
}

// describe says who is behind. Nobody can be while the volume is as it was published.
func (t *Tracker) describe(r *report, starting []string, stuck []atomicdir.Stuck) {
	if t.changed && t.Pod() == nil {
		r.lags = append(r.lags, podUnknown())
	}
	for _, name := range starting {
		r.add(status.SubPathBehind, name, "it may be starting on the old subPath file, which is replaced as soon as it runs")
	}
	for _, v := range t.views {
		if t.changed && v.shows != t.serial {
			t.describeBehind(r, v)
		}
		if v.table != nil {
			t.describeFixed(r, v, stuck)
		}
	}
	for _, pin := range stuck {
		if pin.Kind {
			r.addLasting(status.SubPathBehind, "", "%q is mounted in a container, so it cannot change between file and directory: "+
				"rename the key that now gives that path, or replace the pod", pin.Path)
			r.Err = fault.Errorf(fault.Collision, "%s", r.lags[len(r.lags)-1].Message)
			break
		}
	}
	slices.SortFunc(r.lags, func(a, b status.Lag) int {
		return cmp.Or(cmp.Compare(a.Container, b.Container), cmp.Compare(a.Message, b.Message))
	})
}

func (t *Tracker) describeBehind(r *report, v *view) {
	hasOldFile := !t.replacedAt.IsZero() && (len(userNamed(t.Pod(), v.name).VolumeMounts) > 0 || !v.listed)
	switch {
	case v.unseen():
		r.addLasting(status.ContainerUnseen, v.name, "the driver cannot see its files (%v), so it may have an old copy: "+
			"replace the pod if it runs in a sandbox, and otherwise check that the driver has hostPID", v.err)
	case !hasOldFile && v.err == nil:
		r.add(status.ContainerUnseen, v.name, "the driver is still looking at its files")
	case !hasOldFile:
		r.addLasting(status.ContainerUnseen, v.name, "the driver cannot check its files (%v): replace the pod", v.err)
	case v.err != nil:
		r.addLasting(status.SubPathBehind, v.name, "its subPath file keeps the old value (%v): restart the container", v.err)
	default:
		r.add(status.SubPathBehind, v.name, "its subPath file is still being replaced; if that lasts, restart the container")
	}
	if !hasOldFile {
		return
	}
	r.Behind = r.Behind || !v.unseen()
	if v.behindAt.IsZero() {
		v.behindAt = time.Now()
	}
	if left := grace - time.Since(v.behindAt); left > 0 {
		r.after(left)
	} else {
		r.fail()
	}
}

// describeFixed reports the files that cannot follow for as long as the container runs.
func (t *Tracker) describeFixed(r *report, v *view, stuck []atomicdir.Stuck) {
	for _, pin := range stuck {
		if !pin.Kind && v.table.shows(pin.Path) {
			r.addLasting(status.SubPathBehind, v.name, "%q keeps its old value, because replacing it would detach what the pod mounts on it: "+
				"replace the pod, or move that mount", pin.Path)
			r.fail()
			break
		}
	}
	for _, m := range v.table.mounts {
		if _, pinned := slices.BinarySearch(t.SubPaths, m.path); t.changed && m.path != "" && !pinned {
			r.addLasting(status.SubPathBehind, v.name, "its mount at %.200q is of a subPath that cannot follow updates: replace the pod", m.at)
			break
		}
	}
}
