package fleet

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/spec"
)

// createTimeout is the longest that kubelet, by default, lets the runtime take
// over a container whose environment it has already read.
const createTimeout = 2 * time.Minute

// Copy is an object that kubelet, not Keymount, gave to a pod.
type Copy struct {
	Ref spec.Ref
	// Volume is set for a built-in volume. Otherwise Container took the object by
	// Field, which is env or envFrom.
	Volume, Container, Field string
	// Run identifies the container's current run, once it has one.
	Run string
	// NotBefore is the earliest that kubelet can have read the object, by the API server's clock.
	NotBefore time.Time
}

type container struct {
	corev1.Container
	status corev1.ContainerStatus
}

// containersOf includes init containers that have finished, since they often
// write what they were given into a file for the others.
func containersOf(pod *corev1.Pod) (all []container) {
	statuses := map[string]corev1.ContainerStatus{}
	for _, s := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses) {
		statuses[s.Name] = s
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		all = append(all, container{c, statuses[c.Name]})
	}
	for _, c := range pod.Spec.EphemeralContainers {
		if statuses[c.Name].State.Terminated == nil {
			all = append(all, container{corev1.Container(c.EphemeralContainerCommon), statuses[c.Name]})
		}
	}
	return all
}

func (c *container) envCopies(pod *corev1.Pod) (copies []Copy) {
	if c.cannotStart() {
		return nil
	}
	seen := map[spec.Ref]bool{}
	add := func(field string, kind spec.Kind, name string) {
		if ref := (spec.Ref{Kind: kind, Namespace: pod.Namespace, Name: name}); !seen[ref] {
			seen[ref] = true
			copies = append(copies, Copy{Ref: ref, Container: c.Name, Field: field, Run: c.status.ContainerID, NotBefore: c.notBefore(pod)})
		}
	}
	for _, from := range c.EnvFrom {
		if from.SecretRef != nil {
			add("envFrom", spec.Secret, from.SecretRef.Name)
		} else if from.ConfigMapRef != nil {
			add("envFrom", spec.ConfigMap, from.ConfigMapRef.Name)
		}
	}
	for _, variable := range c.Env {
		switch from := variable.ValueFrom; {
		case from == nil:
		case from.SecretKeyRef != nil:
			add("env", spec.Secret, from.SecretKeyRef.Name)
		case from.ConfigMapKeyRef != nil:
			add("env", spec.ConfigMap, from.ConfigMapKeyRef.Name)
		}
	}
	return copies
}

// cannotStart reports whether the container has never run, and kubelet has given
// up on its latest attempt. The next will read the environment afresh.
func (c *container) cannotStart() bool {
	waiting := c.status.State.Waiting
	return waiting != nil && c.status.ContainerID == "" &&
		slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError"}, waiting.Reason)
}

// notBefore returns the earliest that kubelet can have read the container's environment.
func (c *container) notBefore(pod *corev1.Pod) time.Time {
	var onNode time.Time
	if running := c.status.State.Running; running != nil {
		onNode = running.StartedAt.Add(-createTimeout)
	} else if ended := c.status.State.Terminated; ended != nil {
		onNode = ended.StartedAt.Add(-createTimeout)
	}
	if last := c.status.LastTerminationState.Terminated; last != nil && last.FinishedAt.After(onNode) {
		onNode = last.FinishedAt.Time
	}
	created := pod.CreationTimestamp.Time
	if pod.Status.StartTime == nil || !onNode.After(pod.Status.StartTime.Time) {
		return created
	}
	// The node's clock may run ahead, or have been set since, so take the earliest of
	// three: its own word; the time that it measured since it got the pod, less
	// rounding; and the API server's time for the last change of status.
	bounds := []time.Time{onNode, created.Add(onNode.Sub(pod.Status.StartTime.Time) - time.Second)}
	var statusWritten []time.Time
	for _, entry := range pod.ManagedFields {
		if entry.Subresource == "status" && entry.Time != nil {
			statusWritten = append(statusWritten, entry.Time.Time)
		}
	}
	if len(statusWritten) > 0 {
		bounds = append(bounds, slices.MaxFunc(statusWritten, time.Time.Compare))
	}
	return slices.MaxFunc([]time.Time{created, slices.MinFunc(bounds, time.Time.Compare)}, time.Time.Compare)
}

// volumeCopies counts from the pod's creation. Kubelet refreshes most built-in
// volumes in its own time, but tells nobody when.
func volumeCopies(pod *corev1.Pod, volume *corev1.Volume) (copies []Copy) {
	add := func(kind spec.Kind, name string) {
		c := Copy{Ref: spec.Ref{Kind: kind, Namespace: pod.Namespace, Name: name}, Volume: volume.Name, NotBefore: pod.CreationTimestamp.Time}
		if !slices.Contains(copies, c) {
			copies = append(copies, c)
		}
	}
	switch {
	case volume.Secret != nil:
		add(spec.Secret, volume.Secret.SecretName)
	case volume.ConfigMap != nil:
		add(spec.ConfigMap, volume.ConfigMap.Name)
	case volume.Projected != nil:
		for _, source := range volume.Projected.Sources {
			if source.Secret != nil {
				add(spec.Secret, source.Secret.Name)
			} else if source.ConfigMap != nil {
				add(spec.ConfigMap, source.ConfigMap.Name)
			}
		}
	}
	return copies
}
