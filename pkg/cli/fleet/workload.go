package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const fieldManager = "keymount"

// Workload is a Deployment, StatefulSet or DaemonSet.
type Workload struct {
	Kind      string    `json:"kind"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"-"`
}

func (w Workload) String() string { return fmt.Sprintf("%s %q", w.Kind, w.Namespace+"/"+w.Name) }

// Rollout is how far a workload is with its current template.
type Rollout struct {
	// Pending says what is left, and is empty once all is done.
	Pending string
	// Obstacle says why a new template would replace no pod.
	Obstacle string
}

func isApps(owner *metav1.OwnerReference, kinds ...string) bool {
	return owner != nil && owner.APIVersion == appsv1.SchemeGroupVersion.String() && slices.Contains(kinds, owner.Kind)
}

// MayRoll reports whether the pod seems to belong to a Workload.
func (p *Pod) MayRoll() bool { return isApps(p.Controller, "ReplicaSet", "StatefulSet", "DaemonSet") }

// WorkloadOf returns the workload that made a pod.
func (c *Client) WorkloadOf(ctx context.Context, pod *Pod) (Workload, error) {
	owner := pod.Controller
	if isApps(owner, "ReplicaSet") {
		set, err := c.api.AppsV1().ReplicaSets(pod.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		if err != nil {
			return Workload{}, err
		}
		owner = metav1.GetControllerOf(set)
	}
	if !isApps(owner, "Deployment", "StatefulSet", "DaemonSet") {
		return Workload{}, errors.New("no Deployment, StatefulSet or DaemonSet owns it")
	}
	return Workload{owner.Kind, pod.Namespace, owner.Name, owner.UID}, nil
}

// Restart does what kubectl rollout restart does. Repeating it with the same time changes nothing.
func (c *Client) Restart(ctx context.Context, w Workload, at time.Time) error {
	// The UID makes the patch fail on another workload of the same name.
	patch := fmt.Appendf(nil, `{"metadata": {"uid": %q}, "spec": {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": %q}}}}}`,
		w.UID, at.Format(time.RFC3339Nano))
	_, err := c.metadata.Resource(appsv1.SchemeGroupVersion.WithResource(strings.ToLower(w.Kind)+"s")).Namespace(w.Namespace).
		Patch(ctx, w.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "kubectl-rollout"})
	return err
}

// Rollout reads a workload's progress.
func (c *Client) Rollout(ctx context.Context, w Workload) (r Rollout, err error) {
	const onDelete = "its update strategy is OnDelete"
	apps := c.api.AppsV1()
	switch w.Kind {
	case "Deployment":
		d, err := apps.Deployments(w.Namespace).Get(ctx, w.Name, metav1.GetOptions{})
		if err != nil {
			return r, err
		}
		if d.Spec.Paused {
			r.Obstacle = "it is paused"
		}
		// While old pods remain, the count of available ones includes them.
		want := max(ptr.Deref(d.Spec.Replicas, 1), d.Status.Replicas)
		r.Pending = pending(d.Generation, d.Status.ObservedGeneration, want, d.Status.UpdatedReplicas, d.Status.AvailableReplicas)
	case "StatefulSet":
		s, err := apps.StatefulSets(w.Namespace).Get(ctx, w.Name, metav1.GetOptions{})
		if err != nil {
			return r, err
		}
		want, held := ptr.Deref(s.Spec.Replicas, 1), int32(0)
		if strategy := s.Spec.UpdateStrategy; strategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
			r.Obstacle = onDelete
		} else if strategy.RollingUpdate != nil {
			held = ptr.Deref(strategy.RollingUpdate.Partition, 0)
		}
		r.Pending = pending(s.Generation, s.Status.ObservedGeneration, want, s.Status.UpdatedReplicas+held, s.Status.AvailableReplicas)
	default:
		d, err := apps.DaemonSets(w.Namespace).Get(ctx, w.Name, metav1.GetOptions{})
		if err != nil {
			return r, err
		}
		if d.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType {
			r.Obstacle = onDelete
		}
		r.Pending = pending(d.Generation, d.Status.ObservedGeneration, d.Status.DesiredNumberScheduled, d.Status.UpdatedNumberScheduled, d.Status.NumberAvailable)
	}
	return r, nil
}

func pending(generation, observed int64, want, updated, available int32) string {
	switch {
	case observed < generation:
		return "its controller has not begun"
	case updated < want:
		return fmt.Sprintf("%d of %d pods are new", updated, want)
	case available < want:
		return fmt.Sprintf("%d of %d pods are available", available, want)
	}
	return ""
}
