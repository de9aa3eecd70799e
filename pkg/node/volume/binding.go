//go:build linux

package volume

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/tree"
	"github.com/keymount/keymount/pkg/node/record"
)

// bind notes in the record what the volume needs from its pod's spec, so that
// nothing after the first publish needs the pod.
func (v *volume) bind(pod *corev1.Pod) error {
	binding, err := render.Bind(pod, v.name)
	if err != nil {
		return err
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
		Ordinal: rec.Ordinal, FSGroup: rec.FSGroup, SubPaths: rec.SubPaths,
	}
	for _, point := range rec.MountPoints {
		binding.MountPoints = append(binding.MountPoints, tree.Pin(point))
	}
	return binding
}
