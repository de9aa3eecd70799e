package render

import (
	"iter"

	corev1 "k8s.io/api/core/v1"
)

func fsGroup(pod *corev1.Pod) *int64 {
	if security := pod.Spec.SecurityContext; security != nil && security.FSGroup != nil {
		return new(*security.FSGroup)
	}
	return nil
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
