package inspect

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/cli/manifest"
	"github.com/keymount/keymount/pkg/content/reload"
	"github.com/keymount/keymount/pkg/content/spec"
)

// checkReload returns the faults of a workload's reload annotation.
func checkReload(w *manifest.Workload, driver string) error {
	pod := w.Pod(0)
	mounted := map[string]bool{}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, mount := range c.VolumeMounts {
			mounted[mount.Name] = true
		}
	}
	_, err := reload.Rules(pod, func(v *corev1.Volume) bool {
		// A label that the manifests do not show may convert a built-in volume.
		builtIn := v.Secret != nil || v.ConfigMap != nil || v.Projected != nil
		return builtIn && mounted[v.Name] || v.CSI != nil && resembles(v.CSI.Driver, driver)
	})
	var faults []error
	for _, fault := range spec.Split(err) {
		line, shown := locate(fault, manifest.Lookup(w.TemplateNode(), "metadata", "annotations"), w.TemplateNode().Line)
		faults = append(faults, manifest.Position{File: w.File.Name, Line: line}.Errorf("%s: %w", w, shown))
	}
	return errors.Join(faults...)
}
