package migrate

import (
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/keymount/keymount/pkg/cli/manifest"
)

// readsBack reports whether the edited text holds the file's pods with exactly
// these volumes converted. YAML has more forms than the editor knows.
func readsBack(text string, before []*manifest.Workload, converted []*candidate) bool {
	after, err := manifest.Parse("", []byte(text), manifest.Options{})
	if err != nil || len(after.Workloads) != len(before) {
		return false
	}
	byWorkload := map[*manifest.Workload][]*candidate{}
	for _, c := range converted {
		byWorkload[c.workload] = append(byWorkload[c.workload], c)
	}
	for i, w := range before {
		want, got := w.Template, after.Workloads[i].Template
		want.Spec.Volumes = slices.Clone(want.Spec.Volumes)
		for _, c := range byWorkload[w] {
			want.Spec.Volumes[c.index].VolumeSource = corev1.VolumeSource{CSI: withoutComments(c.volume.CSI)}
			if c.index < len(got.Spec.Volumes) && got.Spec.Volumes[c.index].CSI != nil {
				got.Spec.Volumes[c.index].CSI = withoutComments(got.Spec.Volumes[c.index].CSI)
			}
		}
		if !reflect.DeepEqual(want, got) {
			return false
		}
	}
	return true
}

func withoutComments(csi *corev1.CSIVolumeSource) *corev1.CSIVolumeSource {
	csi = csi.DeepCopy()
	for _, name := range []string{"items", "sources"} {
		if text, ok := csi.VolumeAttributes[name]; ok {
			if asJSON, err := yaml.YAMLToJSON([]byte(text)); err == nil {
				csi.VolumeAttributes[name] = string(asJSON)
			}
		}
	}
	return csi
}
