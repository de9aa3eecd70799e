package inspect

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
)

// ShownWhole returns the objects of which every container of every pod is
// certain to see every key, now and later, through this volume.
func (v *Volume) ShownWhole() map[spec.Ref]bool {
	pod := &v.Workload.Template.Spec
	seesAll := func(m corev1.VolumeMount) bool { return m.Name == v.Name && m.SubPath+m.SubPathExpr == "" }
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		if !slices.ContainsFunc(c.VolumeMounts, seesAll) {
			return nil
		}
	}
	if v.Spec.Frozen {
		return nil
	}
	shown := map[spec.Ref]bool{}
	for _, source := range v.Spec.Sources {
		if source.Override || source.Volume != "" { // It may hide keys of the sources before it.
			clear(shown)
		}
		if o := source.Object; o != nil && len(source.Items) == 0 {
			// A name with a variable matches no grant, which is right: the grant is for every replica's object.
			shown[spec.Ref{Kind: o.Kind, Namespace: cmp.Or(o.Namespace, v.Workload.Namespace), Name: string(o.Name)}] = true
		} else if i := slices.IndexFunc(pod.Volumes, func(c corev1.Volume) bool { return c.Name == source.Volume }); i >= 0 {
			for _, p := range render.Projections(&pod.Volumes[i]) {
				clear(shown)
				if s := p.Secret; s != nil && len(s.Items) == 0 {
					shown[spec.Ref{Kind: spec.Secret, Namespace: v.Workload.Namespace, Name: s.Name}] = true
				} else if m := p.ConfigMap; m != nil && len(m.Items) == 0 {
					shown[spec.Ref{Kind: spec.ConfigMap, Namespace: v.Workload.Namespace, Name: m.Name}] = true
				}
			}
		}
	}
	return shown
}
