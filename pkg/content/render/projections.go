package render

import corev1 "k8s.io/api/core/v1"

// Projections returns a built-in volume as the sources of a projected one, and nothing for any other volume.
func Projections(v *corev1.Volume) []corev1.VolumeProjection {
	projected, _ := asProjected(&v.VolumeSource)
	return projected.Sources
}
