package rotation

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/keymount/keymount/pkg/cli/fleet"
	"github.com/keymount/keymount/pkg/content/spec"
)

// margin covers the rounding of timestamps to seconds, and the difference between
// the clocks of a cluster's API servers.
const margin = 3 * time.Second

// change is the last write to an object, as of the start of a wait. Kubernetes
// does not record which writes touched the data, so every one counts.
type change struct {
	ref     spec.Ref
	version string
	// written is the latest time in the object's metadata. A write that only removes
	// something leaves none, and dated is false if no write does.
	written time.Time
	dated   bool
	// listed are the UIDs of the pods that were on a node just after version was read.
	listed map[string]bool
	// podsThen returns the pods of the object's namespace at the very moment of
	// the write, or nil if the API server no longer knows.
	podsThen func() map[string]*fleet.Pod
}

func readChange(ctx context.Context, cluster Cluster, ref spec.Ref) (*change, error) {
	object, err := cluster.Object(ctx, ref)
	if err != nil {
		return nil, err
	}
	c := &change{ref: ref, version: object.ResourceVersion, written: object.CreationTimestamp.Time}
	for _, entry := range object.ManagedFields {
		if entry.Time != nil {
			c.written, c.dated = slices.MaxFunc([]time.Time{c.written, entry.Time.Time}, time.Time.Compare), true
		}
	}
	c.podsThen = sync.OnceValue(func() map[string]*fleet.Pod {
		pods, _ := cluster.PodsAt(ctx, ref.Namespace, c.version) // Timestamps then decide alone.
		return pods
	})
	return c, nil
}

// order is when something was read, relative to a change.
type order int

const (
	unknown order = iota
	before
	after
)

// orderOfPod is orderOf for what a pod got when it was set up.
func (c *change) orderOfPod(pod *fleet.Pod) order {
	return c.orderOf(pod, fleet.Copy{NotBefore: pod.Created})
}

// orderOf tells when kubelet read the object for a pod. The order of writes in the
// API server goes first, since it needs no clock. But pods and objects may be stored
// apart, so it never proves "after" against the timestamps.
func (c *change) orderOf(pod *fleet.Pod, taken fleet.Copy) order {
	if !c.listed[pod.UID] {
		return after
	}
	lead := taken.NotBefore.Sub(c.written)
	var then *fleet.Pod
	if pod.Namespace == c.ref.Namespace && c.podsThen() != nil {
		if then = c.podsThen()[pod.UID]; then == nil && lead >= -margin {
			return after
		}
	} else if n, err := resourceversion.CompareResourceVersion(pod.Version, c.version); err == nil && n < 0 {
		then = pod
	}
	switch {
	case then != nil && taken.Container == "":
		return before
	case then != nil && slices.ContainsFunc(then.Copies, func(t fleet.Copy) bool { return t.Run != "" && t.Run == taken.Run }):
		return before
	case then != nil && pod.Created.Sub(c.written) > margin:
		return unknown // The pod is older than the write, so written is not that write's time.
	case lead > margin && c.dated:
		return after
	case lead < -margin && taken.Container == "":
		return before
	}
	return unknown
}
