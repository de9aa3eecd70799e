//go:build linux

package subpath

import (
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Keep returns what a Tracker needs of a pod: the containers that mount the
// volume, init containers among them, and how far each has got. A change of
// readiness gives an equal result.
func Keep(pod *corev1.Pod, volume string) *corev1.Pod {
	kept := &corev1.Pod{Spec: corev1.PodSpec{HostUsers: pod.Spec.HostUsers, RuntimeClassName: pod.Spec.RuntimeClassName}}
	for i, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if !slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume }) {
			continue
		}
		policy := corev1.ContainerRestartPolicy(pod.Spec.RestartPolicy)
		switch {
		case len(c.RestartPolicyRules) > 0:
			policy = corev1.ContainerRestartPolicyAlways
		case c.RestartPolicy != nil:
			policy = *c.RestartPolicy
		case i < len(pod.Spec.InitContainers) && policy != corev1.ContainerRestartPolicyNever:
			policy = corev1.ContainerRestartPolicyOnFailure
		}
		kept.Spec.Containers = append(kept.Spec.Containers, corev1.Container{Name: c.Name, RestartPolicy: &policy, VolumeMounts: subPathMounts(&c, volume)})
		kept.Status.ContainerStatuses = append(kept.Status.ContainerStatuses, keepStatus(pod, c.Name))
	}
	return kept
}

// subPathMounts keeps each mount's index, by which kubelet names its bind.
func subPathMounts(c *corev1.Container, volume string) (mounts []corev1.VolumeMount) {
	for i, m := range c.VolumeMounts {
		if m.Name == volume && m.SubPath+m.SubPathExpr != "" {
			mounts = append(mounts, make([]corev1.VolumeMount, i-len(mounts))...)
			mounts = append(mounts, corev1.VolumeMount{SubPath: m.SubPath, SubPathExpr: m.SubPathExpr})
		}
	}
	return mounts
}

func keepStatus(pod *corev1.Pod, name string) (kept corev1.ContainerStatus) {
	for _, s := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if s.Name != name {
			continue
		}
		kept.ContainerID = s.ContainerID
		if s.State.Running != nil {
			kept.State.Running = &corev1.ContainerStateRunning{}
		} else if ended := s.State.Terminated; ended != nil {
			kept.State.Terminated = &corev1.ContainerStateTerminated{ExitCode: ended.ExitCode}
		}
	}
	return kept
}

// user is a container that mounts the volume, as Keep describes it.
type user struct {
	*corev1.Container
	status *corev1.ContainerStatus
}

// users yields nothing for a pod that is not known.
func users(pod *corev1.Pod) iter.Seq[user] {
	return func(yield func(user) bool) {
		for i := 0; pod != nil && i < len(pod.Spec.Containers); i++ {
			if !yield(user{&pod.Spec.Containers[i], &pod.Status.ContainerStatuses[i]}) {
				return
			}
		}
	}
}

// userNamed returns the zero user if there is none.
func userNamed(pod *corev1.Pod, name string) user {
	for u := range users(pod) {
		if u.Name == name {
			return u
		}
	}
	return user{&corev1.Container{}, &corev1.ContainerStatus{}}
}

// finished reports whether kubelet will not start the container again.
func (u user) finished() bool {
	ended := u.status.State.Terminated
	return ended != nil && (*u.RestartPolicy == corev1.ContainerRestartPolicyNever ||
		*u.RestartPolicy == corev1.ContainerRestartPolicyOnFailure && ended.ExitCode == 0)
}
