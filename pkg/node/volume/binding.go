//go:build linux

package volume

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/tree"
	"github.com/keymount/keymount/pkg/node/record"
)

// plannedBytesPerByte is how much larger than its encoding a built-in volume
// can be, decoded and with a subscription for each of its objects.
const plannedBytesPerByte = 32

// bind notes in the record what the volume needs from its pod's spec, so that
// nothing after the first publish needs the pod.
func (v *volume) bind(pod *corev1.Pod) error {
	s, err := v.recipe.parse()
	if err != nil {
		return err
	}
	var drops []func()
	defer func() {
		for _, drop := range drops {
			drop()
		}
	}()
	// Another volume's attributes are paid for, and parsed once, as if it were being published.
	binding, err := render.Bind(s, pod, v.name, func(attributes map[string]string) (*spec.Spec, error) {
		sibling, drop := v.m.recipeFor(v.record.Namespace, attributes, v.record.Escapes)
		drops = append(drops, drop)
		if err := sibling.claim.Grow(sibling.size()); err != nil {
			return nil, err
		}
		return sibling.parse()
	})
	if err != nil {
		return err
	}
	var builtIn int64
	for _, volume := range binding.Volumes {
		builtIn += int64(volume.Size()) * plannedBytesPerByte
	}
	if err := v.claim.Grow(builtIn); err != nil {
		return err
	}
	v.record.Volumes = binding.Volumes
	for _, ref := range binding.Companions {
		v.record.Companions = append(v.record.Companions, record.Object{Kind: string(ref.Kind), Name: ref.Name})
	}
	v.record.Ordinal, v.record.SubPaths = binding.Ordinal, binding.SubPaths
	if v.record.FSGroup == nil {
		v.record.FSGroup = binding.FSGroup
	}
	for _, pin := range binding.MountPoints {
		v.record.MountPoints = append(v.record.MountPoints, record.MountPoint(pin))
	}
	for _, declared := range pod.Spec.Volumes {
		if csi := declared.CSI; declared.Name == v.name && csi != nil && csi.NodePublishSecretRef != nil {
			v.record.SecretName = csi.NodePublishSecretRef.Name
		}
	}
	return nil
}

// recordedBinding is what bind noted.
func (v *volume) recordedBinding() render.Binding {
	rec := &v.record
	binding := render.Binding{
		Namespace: rec.Namespace, PodName: rec.Pod, NodeName: v.m.Node,
		Ordinal: rec.Ordinal, FSGroup: rec.FSGroup, SubPaths: rec.SubPaths, Volumes: rec.Volumes,
	}
	for _, object := range rec.Companions {
		binding.Companions = append(binding.Companions, spec.Ref{Kind: spec.Kind(object.Kind), Namespace: rec.Namespace, Name: object.Name})
	}
	for _, point := range rec.MountPoints {
		binding.MountPoints = append(binding.MountPoints, tree.Pin(point))
	}
	return binding
}
