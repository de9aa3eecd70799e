package harness

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// VolumeName and MountPath are those of the volume that NewPod makes.
const (
	VolumeName = "creds"
	MountPath  = "/secrets"
)

// NewPod returns a pod with one container that mounts one Keymount volume.
func NewPod(name string, attributes map[string]string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PodSpec{
			Containers: []corev1.Container{{
				Name:         "app",
				Image:        "app",
				VolumeMounts: []corev1.VolumeMount{{Name: VolumeName, MountPath: MountPath}},
			}},
			Volumes: []corev1.Volume{{Name: VolumeName, VolumeSource: corev1.VolumeSource{
				CSI: &corev1.CSIVolumeSource{Driver: DriverName, ReadOnly: new(true), VolumeAttributes: attributes},
			}}},
		},
	}
}
