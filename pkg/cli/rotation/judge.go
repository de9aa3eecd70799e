package rotation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/keymount/keymount/pkg/cli/fleet"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/status"
)

// lagPatience is how long a lag lasts before it is worth a restart. A container that
// has just ended is as invisible to the driver as one in a sandbox.
const lagPatience = 5 * time.Second

// judge decides who holds the changed objects. In doubt, they hold the old value.
type judge struct {
	changes   map[spec.Ref]*change
	filesOnly bool
	// These are by pod UID and volume name.
	deliveries map[[2]string]delivery
	stuckSince map[[2]string]time.Time
}

// delivery follows the publishes of one volume.
type delivery struct {
	last time.Time
	seen int
}

// copies judges what kubelet gave to pods.
func (j *judge) copies(pods []*fleet.Pod) (v Verdict) {
	for _, pod := range pods {
		for _, taken := range pod.Copies {
			c := j.changes[taken.Ref]
			if c == nil || j.filesOnly {
				continue
			}
			e := Entry{Node: pod.Node, Namespace: pod.Namespace, Pod: pod.Name, Volume: taken.Volume, Container: taken.Container}
			if order := c.orderOf(pod, taken); order != after {
				e.Reason, e.Restart, e.pod = describeCopy(taken, order), true, pod
			}
			v.add(e)
		}
	}
	return v
}

func describeCopy(taken fleet.Copy, order order) string {
	verb := "took"
	if order == unknown {
		verb = "may have taken"
	}
	if taken.Container == "" {
		return fmt.Sprintf("the built-in volume %s %s before it changed, and kubelet does not report updates", verb, taken.Ref)
	}
	return fmt.Sprintf("container %q %s %s by %s before it changed", taken.Container, verb, taken.Ref, taken.Field)
}

// site judges the Keymount volumes that one answer covers.
func (j *judge) site(s *fleet.Site) (v Verdict) {
	for _, gap := range s.Gaps() {
		e := Entry{Node: s.Node, Reason: gap}
		if s.Pod != nil {
			e.Namespace, e.Pod = s.Pod.Namespace, s.Pod.Name
		}
		v.add(e)
	}
	if s.Err != nil {
		return v
	}
	// The driver reads after a publish has begun, but kubelet reads before.
	for _, m := range s.Unreported() {
		c := j.changes[spec.Ref{Kind: spec.Secret, Namespace: m.Pod.Namespace, Name: m.NodePublishSecret}]
		if c != nil && !m.Pod.Started && c.orderOfPod(m.Pod) != after {
			v.add(Entry{Node: s.Node, Namespace: m.Pod.Namespace, Pod: m.Pod.Name, Volume: m.Name, Reason: "not mounted yet, and kubelet may have read the Secret already"})
		}
	}
	pods := map[string]*fleet.Pod{}
	for _, pod := range s.Pods {
		pods[pod.UID] = pod
	}
	for i := range s.Report.Volumes {
		volume := &s.Report.Volumes[i]
		if !slices.ContainsFunc(volume.Sources, func(source status.Source) bool { return j.changeOf(source) != nil }) {
			continue
		}
		e := Entry{Node: s.Node, Namespace: volume.Namespace, Pod: volume.Pod, Volume: volume.Name, pod: pods[volume.PodUID]}
		if volume.State == status.Frozen && j.filesOnly {
			v.Frozen = append(v.Frozen, e)
			continue
		}
		j.volume(volume, &e)
		v.add(e)
	}
	return v
}

func (j *judge) changeOf(source status.Source) *change {
	return j.changes[spec.Ref{Kind: spec.Kind(source.Kind), Namespace: source.Namespace, Name: source.Name}]
}

// volume says in e why a volume is behind, if it is. e.pod is nil if the last survey lacks it.
func (j *judge) volume(v *status.Volume, e *Entry) {
	switch v.State {
	case status.Fresh:
		e.Reason = j.oldSource(v, e.pod)
	case status.Frozen:
		if reason := j.oldSource(v, e.pod); reason != "" && !j.isNew(e.pod, v) {
			e.Reason, e.Restart, e.final = "frozen, and "+reason, true, true
		}
		return
	case status.Publishing:
		e.Reason = "is still being published, perhaps from the old version"
	default:
		e.Reason = fmt.Sprintf("%s (%s): %s", v.State, v.Reason, v.Message)
		if v.Reason != string(fault.SubPath) {
			return // A new pod would fail on the same sources.
		}
	}
	for _, lag := range v.Lags {
		isReload := lag.Reason == status.ReloadPending || lag.Reason == status.ReloadFailed
		switch {
		case isReload && j.filesOnly:
		case lag.Reason == status.ContainerUnseen && j.isNew(e.pod, v): // Even a copy is of the new files.
		case lag.Restart:
			e.Reason, e.Restart = lag.String(), j.hasLasted(v)
			return
		case e.Reason == "" || lag.Reason == status.SubPathBehind:
			e.Reason = lag.String()
		}
	}
	delete(j.stuckSince, [2]string{v.PodUID, v.Name})
}

// isNew reports whether a pod was set up after every change that concerns its volume.
func (j *judge) isNew(pod *fleet.Pod, v *status.Volume) bool {
	return pod != nil && !slices.ContainsFunc(v.Sources, func(source status.Source) bool {
		c := j.changeOf(source)
		return c != nil && c.orderOfPod(pod) != after
	})
}

// hasLasted notes that a volume's lag calls for a restart, and reports whether it has for long enough.
func (j *judge) hasLasted(v *status.Volume) bool {
	key := [2]string{v.PodUID, v.Name}
	if j.stuckSince[key].IsZero() {
		j.stuckSince[key] = time.Now()
	}
	return time.Since(j.stuckSince[key]) >= lagPatience
}

// oldSource says which source of a volume may be older than its change.
func (j *judge) oldSource(v *status.Volume, pod *fleet.Pod) (reason string) {
	for _, source := range v.Sources {
		c := j.changeOf(source)
		switch {
		case c == nil:
		case source.Delivered && v.State == status.Frozen:
			reason = cmp.Or(reason, fmt.Sprintf("may hold an old %s", c.ref))
		case source.Delivered:
			if !j.redelivered(v) && (pod == nil || c.orderOfPod(pod) != after) {
				reason = cmp.Or(reason, "waiting for kubelet to deliver the nodePublishSecret, which takes two syncs of the pod")
			}
		default:
			if order, err := resourceversion.CompareResourceVersion(source.Version, c.version); err != nil {
				reason = cmp.Or(reason, fmt.Sprintf("holds no known version of %s", c.ref))
			} else if order < 0 {
				reason = cmp.Or(reason, fmt.Sprintf("holds version %s of %s", source.Version, c.ref))
			}
		}
	}
	return reason
}

// redelivered reports whether a delivery certainly began after the wait did.
// The first new one may have been under way already; the next began after that
// one ended. No two clocks are compared.
func (j *judge) redelivered(v *status.Volume) bool {
	key := [2]string{v.PodUID, v.Name}
	d, known := j.deliveries[key]
	if !known || v.DeliveredAt.After(d.last) {
		d = delivery{last: v.DeliveredAt, seen: d.seen + 1}
		j.deliveries[key] = d
	}
	return d.seen > 2
}
