package rotation

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/keymount/keymount/pkg/cli/fleet"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/status"
)

// Entry is a volume that uses the object or, without Pod, a node whose volumes are unknown.
type Entry struct {
	Node      string `json:"node"`
	Namespace string `json:"namespace,omitempty"`
	Pod       string `json:"pod,omitempty"`
	Volume    string `json:"volume,omitempty"`
	// Reason says why it is behind.
	Reason string `json:"reason,omitempty"`
}

// Progress is how far a version has spread.
type Progress struct {
	Version string  `json:"version"`
	Current []Entry `json:"current"`
	Behind  []Entry `json:"behind"`
	// Frozen volumes keep their first contents, and are not waited for.
	Frozen []Entry `json:"frozen"`
}

// judge decides whether volumes hold a version. In doubt, they do not.
type judge struct {
	ref     spec.Ref
	version string
	// oldPods are the UIDs of the pods that were on a node when the wait began.
	oldPods    map[string]bool
	deliveries map[[2]string]delivery
}

// delivery follows the publishes of one volume.
type delivery struct {
	last time.Time
	seen int
}

func newJudge(ref spec.Ref, version string, nodes []*fleet.Node) *judge {
	j := &judge{ref: ref, version: version, oldPods: map[string]bool{}, deliveries: map[[2]string]delivery{}}
	for _, n := range nodes {
		for _, d := range n.Declared {
			j.oldPods[d.PodUID] = true
		}
	}
	return j
}

func (j *judge) names(kind, namespace, name string) bool {
	return j.ref == spec.Ref{Kind: spec.Kind(kind), Namespace: namespace, Name: name}
}

func (j *judge) node(n *fleet.Node) Progress {
	var p Progress
	for _, gap := range n.Gaps() {
		p.Behind = append(p.Behind, Entry{Node: n.Name, Reason: gap})
	}
	if n.Err != nil {
		return p
	}
	for _, d := range n.Unreported() {
		if !d.Started && j.oldPods[d.PodUID] && j.names(string(spec.Secret), d.Namespace, d.NodePublishSecret) {
			p.Behind = append(p.Behind, Entry{n.Name, d.Namespace, d.Pod, d.Name, "not mounted yet, and kubelet may have read the Secret already"})
		}
	}
	newPods := map[string]bool{}
	for _, d := range n.Declared {
		newPods[d.PodUID] = !j.oldPods[d.PodUID]
	}
	for _, v := range n.Report.Volumes {
		uses, reason := j.volume(&v, newPods[v.PodUID])
		entry := Entry{Node: n.Name, Namespace: v.Namespace, Pod: v.Pod, Volume: v.Name}
		switch {
		case !uses:
		case v.State == status.Frozen:
			p.Frozen = append(p.Frozen, entry)
		case reason == "":
			p.Current = append(p.Current, entry)
		default:
			entry.Reason = reason
			p.Behind = append(p.Behind, entry)
		}
	}
	return p
}

// volume says whether v uses the object and, if it is behind, why.
func (j *judge) volume(v *status.Volume, newPod bool) (uses bool, reason string) {
	if v.State != status.Fresh {
		reason = fmt.Sprintf("%s (%s): %s", v.State, v.Reason, v.Message)
	}
	for _, source := range v.Sources {
		if !j.names(source.Kind, source.Namespace, source.Name) {
			continue
		}
		uses = true
		if source.Delivered {
			if !j.redelivered(v) && !newPod {
				reason = cmp.Or(reason, "waiting for kubelet to deliver the nodePublishSecret, which takes two syncs of the pod")
			}
		} else if order, err := resourceversion.CompareResourceVersion(source.Version, j.version); err != nil {
			reason = cmp.Or(reason, "holds no known version")
		} else if order < 0 {
			reason = cmp.Or(reason, "holds version "+source.Version)
		}
	}
	return uses, reason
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
