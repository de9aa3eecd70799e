package harness

import (
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Inputs that are small in etcd, and large once they are decoded or parsed.

// PodNameSource reads the pod's name, and nothing else of it.
const PodNameSource = "- downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}"

// TinyEntries returns labels or keys with short names and no values.
func TinyEntries(count int) map[string]string {
	entries := make(map[string]string, count)
	for i := range count {
		entries[strconv.FormatInt(int64(i), 36)] = ""
	}
	return entries
}

// AddLargeSibling adds a volume with a 245 KB template of the Secret "db", and
// then 40 small volumes that each have that file mounted inside them.
func AddLargeSibling(pod *corev1.Pod) {
	add := func(name string, attributes map[string]string) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: NewPod("", attributes).Spec.Volumes[0].VolumeSource})
	}
	add("large", map[string]string{
		"sources": "- file:\n    path: t.yaml\n    envFrom: [{secretRef: {name: db}}]\n    template: |\n" + strings.Repeat("      - ${password}\n", 12_250),
	})
	mounts := &pod.Spec.Containers[0].VolumeMounts
	for i := range 40 {
		name := fmt.Sprint("small-", i)
		add(name, map[string]string{"secretName": "db", "items": fmt.Sprintf("[{key: password, path: p%d}]", i)})
		*mounts = append(*mounts,
			corev1.VolumeMount{Name: name, MountPath: "/" + name},
			corev1.VolumeMount{Name: "large", MountPath: "/" + name + "/t.yaml", SubPath: "t.yaml"})
	}
}
