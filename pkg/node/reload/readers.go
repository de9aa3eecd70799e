//go:build linux

package reload

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/reload"
	"github.com/keymount/keymount/pkg/content/spec"
)

// keep returns what the queue reads of a pod, which without the annotation is nothing.
func keep(pod *corev1.Pod) *corev1.Pod {
	kept := &corev1.Pod{}
	text, ok := pod.Annotations[spec.ReloadAnnotation]
	if !ok {
		return kept
	}
	kept.Annotations = map[string]string{spec.ReloadAnnotation: text}
	kept.Spec = corev1.PodSpec{
		HostNetwork: pod.Spec.HostNetwork, RestartPolicy: pod.Spec.RestartPolicy,
		InitContainers: keepContainers(pod.Spec.InitContainers), Containers: keepContainers(pod.Spec.Containers),
	}
	for _, volume := range pod.Spec.Volumes {
		var source corev1.VolumeSource
		if volume.CSI != nil {
			source.CSI = &corev1.CSIVolumeSource{Driver: volume.CSI.Driver}
		}
		kept.Spec.Volumes = append(kept.Spec.Volumes, corev1.Volume{Name: volume.Name, VolumeSource: source})
	}
	for _, s := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		kept.Status.ContainerStatuses = append(kept.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: s.Name, ContainerID: s.ContainerID, Ready: s.Ready, Started: s.Started,
			State: keepState(s.State), LastTerminationState: keepState(s.LastTerminationState),
		})
	}
	return kept
}

func keepContainers(containers []corev1.Container) []corev1.Container {
	kept := make([]corev1.Container, len(containers))
	for i, c := range containers {
		kept[i] = corev1.Container{Name: c.Name, Ports: c.Ports, RestartPolicy: c.RestartPolicy}
		for _, mount := range c.VolumeMounts {
			kept[i].VolumeMounts = append(kept[i].VolumeMounts, corev1.VolumeMount{Name: mount.Name})
		}
	}
	return kept
}

func keepState(state corev1.ContainerState) corev1.ContainerState {
	kept := corev1.ContainerState{Running: state.Running}
	if ended := state.Terminated; ended != nil {
		kept.Terminated = &corev1.ContainerStateTerminated{ExitCode: ended.ExitCode, FinishedAt: ended.FinishedAt}
	}
	return kept
}

// reader is a container, as its pod's spec and status describe it.
type reader struct {
	name   string
	mounts []corev1.VolumeMount
	status corev1.ContainerStatus
	// over is set if it has ended and will not be started again.
	over bool
}

// endedAfter reports whether a run of the container ended after a time, so that any later run began after it too.
func (r reader) endedAfter(t time.Time) bool {
	return slices.ContainsFunc([]corev1.ContainerState{r.status.State, r.status.LastTerminationState}, func(state corev1.ContainerState) bool {
		return state.Terminated != nil && state.Terminated.FinishedAt.After(t)
	})
}

// containersOf takes a result of keep.
func containersOf(pod *corev1.Pod) []reader {
	statuses := map[string]corev1.ContainerStatus{}
	for _, s := range pod.Status.ContainerStatuses {
		statuses[s.Name] = s
	}
	var all []reader
	for i, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		r := reader{name: c.Name, mounts: c.VolumeMounts, status: statuses[c.Name]}
		// One with a policy of its own, as a sidecar has, may always start again.
		if ended := r.status.State.Terminated; ended != nil && c.RestartPolicy == nil {
			isInit, policy := i >= len(pod.Spec.Containers), pod.Spec.RestartPolicy
			r.over = policy == corev1.RestartPolicyNever || ended.ExitCode == 0 && (isInit || policy == corev1.RestartPolicyOnFailure)
		}
		all = append(all, r)
	}
	return all
}

// readers returns the containers that a rule is for: the one that it names, or
// else those that mount a volume that counts.
func readers(pod *corev1.Pod, rule reload.Rule) []reader {
	return slices.DeleteFunc(containersOf(pod), func(r reader) bool {
		if rule.Container != "" {
			return r.name != rule.Container
		}
		return !slices.ContainsFunc(r.mounts, func(mount corev1.VolumeMount) bool { return rule.Counts(mount.Name) })
	})
}
