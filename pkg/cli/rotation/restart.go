package rotation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keymount/keymount/pkg/cli/fleet"
)

// restarter restarts each workload at most once, and follows its rollout.
type restarter struct {
	cluster Cluster
	// at is the time of every restart, so that repeating a patch does no harm.
	at time.Time
	// byController finds a workload by the controller of its pods.
	byController map[types.UID]fleet.Workload
	restarted    []fleet.Workload
	rolled       map[fleet.Workload]bool
}

// newRestarter holds back restarts after a recent change until their pods will
// be clearly younger than it, so that a later wait has no doubt about them.
func newRestarter(cluster Cluster, changes []*change) *restarter {
	const hold = margin + time.Second
	var delay time.Duration
	for _, c := range changes {
		delay = max(delay, min(hold, time.Until(c.written.Add(hold))))
	}
	return &restarter{cluster: cluster, at: time.Now().Add(delay), byController: map[types.UID]fleet.Workload{}, rolled: map[fleet.Workload]bool{}}
}

// remedy says what would replace a pod, without Options.Restart.
func remedy(pod *fleet.Pod) string {
	switch {
	case pod == nil || pod.Terminating:
		return "the pod is on its way out"
	case pod.MayRoll():
		return "--restart would replace the pod"
	}
	return "replace the pod"
}

// restart restarts the pod's workload, unless it has, and says how that stands.
func (r *restarter) restart(ctx context.Context, pod *fleet.Pod) string {
	if pod == nil || pod.Terminating || !pod.MayRoll() {
		return remedy(pod)
	}
	w, known := r.byController[pod.Controller.UID]
	if !known {
		var err error
		if w, err = r.cluster.WorkloadOf(ctx, pod); err != nil {
			return fmt.Sprintf("replace the pod, since it cannot be restarted: %v", err)
		}
		r.byController[pod.Controller.UID] = w
	}
	switch {
	case r.rolled[w]:
		return fmt.Sprintf("%s has rolled; replace the pod if it stays", w)
	case slices.Contains(r.restarted, w):
	default:
		if err := r.start(ctx, w); err != nil {
			return fmt.Sprintf("replace the pod, since %s cannot be restarted: %v", w, err)
		}
		r.restarted = append(r.restarted, w)
	}
	return fmt.Sprintf("%s is being restarted", w)
}

func (r *restarter) start(ctx context.Context, w fleet.Workload) error {
	rollout, err := r.cluster.Rollout(ctx, w)
	switch {
	case err != nil:
		return err
	case rollout.Obstacle != "":
		return errors.New(rollout.Obstacle)
	}
	pause(ctx, time.Until(r.at))
	return r.cluster.Restart(ctx, w, r.at)
}

// rolling lists the restarted workloads that have not finished.
func (r *restarter) rolling(ctx context.Context) (entries []Entry) {
	for _, w := range r.restarted {
		if r.rolled[w] {
			continue
		}
		rollout, err := r.cluster.Rollout(ctx, w)
		if err != nil && !apierrors.IsNotFound(err) {
			rollout.Pending = err.Error()
		}
		if r.rolled[w] = rollout.Pending == ""; !r.rolled[w] {
			entries = append(entries, Entry{Namespace: w.Namespace, Reason: fmt.Sprintf("%s is rolling: %s", w, rollout.Pending)})
		}
	}
	return entries
}
