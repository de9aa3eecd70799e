package render

import (
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// TrimPod returns a copy of a pod with only what Bind and Render read, its
// identity, and its CSI volumes' nodePublishSecretRef. A change of status alone
// gives an equal result.
func TrimPod(pod *corev1.Pod) *corev1.Pod {
	subPathed := map[string]bool{}
	trimmed := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: pod.Name, Namespace: pod.Namespace, UID: pod.UID,
			Labels: maps.Clone(pod.Labels), Annotations: maps.Clone(pod.Annotations),
		},
		Spec: corev1.PodSpec{
			NodeName:           pod.Spec.NodeName,
			ServiceAccountName: pod.Spec.ServiceAccountName,
			InitContainers:     trimContainers(pod.Spec.InitContainers, subPathed),
			Containers:         trimContainers(pod.Spec.Containers, subPathed),
		},
	}
	if group := fsGroup(pod); group != nil {
		trimmed.Spec.SecurityContext = &corev1.PodSecurityContext{FSGroup: group}
	}
	for i := range pod.Spec.Volumes {
		volume := &pod.Spec.Volumes[i]
		trimmed.Spec.Volumes = append(trimmed.Spec.Volumes, corev1.Volume{
			Name: volume.Name, VolumeSource: trimVolume(&volume.VolumeSource, subPathed[volume.Name]),
		})
	}
	return trimmed
}

func fsGroup(pod *corev1.Pod) *int64 {
	if security := pod.Spec.SecurityContext; security != nil && security.FSGroup != nil {
		return new(*security.FSGroup)
	}
	return nil
}

// trimContainers also notes the volumes of which a part is mounted.
func trimContainers(containers []corev1.Container, subPathed map[string]bool) []corev1.Container {
	var trimmed []corev1.Container
	for i := range containers {
		c := &containers[i]
		t := corev1.Container{Name: c.Name, Resources: corev1.ResourceRequirements{
			Limits: c.Resources.Limits.DeepCopy(), Requests: c.Resources.Requests.DeepCopy(),
		}}
		for _, m := range c.VolumeMounts {
			t.VolumeMounts = append(t.VolumeMounts, corev1.VolumeMount{Name: m.Name, MountPath: m.MountPath, SubPath: m.SubPath, SubPathExpr: m.SubPathExpr})
			if m.SubPath != "" || m.SubPathExpr != "" {
				subPathed[m.Name] = true
			}
		}
		if slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.SubPathExpr != "" }) {
			for _, variable := range c.Env {
				t.Env = append(t.Env, *variable.DeepCopy())
			}
		}
		trimmed = append(trimmed, t)
	}
	return trimmed
}

// trimVolume keeps built-in volumes, and what tells whether a mount of another is a file or a directory.
func trimVolume(v *corev1.VolumeSource, subPathed bool) corev1.VolumeSource {
	kept := corev1.VolumeSource{HostPath: v.HostPath, Secret: v.Secret, ConfigMap: v.ConfigMap, DownwardAPI: v.DownwardAPI, Projected: v.Projected}
	if subPathed {
		kept.CSI = v.CSI
	} else if v.CSI != nil {
		kept.CSI = &corev1.CSIVolumeSource{Driver: v.CSI.Driver, NodePublishSecretRef: v.CSI.NodePublishSecretRef}
	}
	return *kept.DeepCopy()
}

// containers yields a pod's init containers and containers.
func containers(pod *corev1.Pod) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for _, list := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
	}
}
