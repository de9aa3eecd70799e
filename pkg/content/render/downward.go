package render

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/status"
)

// podField returns a field as kubelet writes it. An absent label or annotation is empty.
func podField(pod *corev1.Pod, field spec.PodField) []byte {
	switch field.Path {
	case spec.FieldName:
		return []byte(pod.Name)
	case spec.FieldNamespace:
		return []byte(pod.Namespace)
	case spec.FieldUID:
		return []byte(pod.UID)
	case spec.FieldNodeName:
		return []byte(pod.Spec.NodeName)
	case spec.FieldServiceAccount:
		return []byte(pod.Spec.ServiceAccountName)
	}
	entries := pod.Labels
	if field.Path == spec.FieldAnnotations {
		entries = pod.Annotations
	}
	if field.Key != "" {
		return []byte(entries[field.Key])
	}
	var lines []byte
	for i, key := range slices.Sorted(maps.Keys(entries)) {
		if i > 0 {
			lines = append(lines, '\n')
		}
		lines = strconv.AppendQuote(append(append(lines, key...), '='), entries[key])
	}
	return lines
}

// podResource returns a request or limit as kubelet writes it: divided, and rounded up.
func podResource(pod *corev1.Pod, r *spec.Resource) ([]byte, error) {
	for c := range containers(pod) {
		if c.Name != r.Container {
			continue
		}
		name := corev1.ResourceName(r.Name)
		quantity := c.Resources.Limits[name]
		if r.Limit && quantity.IsZero() && !strings.HasPrefix(r.Name, corev1.ResourceHugePagesPrefix) {
			return nil, fault.Errorf(fault.Invalid, "container %q has no %.80s limit, and only kubelet knows the node's capacity, "+
				"which it would write instead; set resources.limits.%.80s", c.Name, r.Name, r.Name)
		}
		// A request defaults to the limit. The API server has done that already, but a manifest has not.
		if request, set := c.Resources.Requests[name]; set && !r.Limit {
			quantity = request
		}
		amount := quantity.Value()
		if name == corev1.ResourceCPU {
			amount = quantity.MilliValue()
		}
		return strconv.AppendInt(nil, int64(math.Ceil(float64(amount)/float64(r.Divisor))), 10), nil
	}
	return nil, fault.Errorf(fault.Invalid, "the pod has no container %.80q; correct containerName", r.Container)
}

// KeepOfPod returns a pod that holds only its identity and what Render reads of
// Inputs.Pod. It keeps no other part of the original alive.
func (p *Plan) KeepOfPod(pod *corev1.Pod) *corev1.Pod {
	kept := &corev1.Pod{}
	kept.Name, kept.Namespace, kept.UID = pod.Name, pod.Namespace, pod.UID
	kept.Spec.NodeName, kept.Spec.ServiceAccountName = pod.Spec.NodeName, pod.Spec.ServiceAccountName
	fields, resources := map[spec.PodField]bool{}, map[string][]corev1.ResourceName{}
	for _, v := range p.podValues {
		if v.Field != nil {
			fields[*v.Field] = true
		} else {
			resources[v.Resource.Container] = append(resources[v.Resource.Container], corev1.ResourceName(v.Resource.Name))
		}
	}
	for field := range fields {
		switch field.Path {
		case spec.FieldLabels:
			kept.Labels = keepEntry(kept.Labels, pod.Labels, field.Key)
		case spec.FieldAnnotations:
			kept.Annotations = keepEntry(kept.Annotations, pod.Annotations, field.Key)
		}
	}
	// A question about the files must not change them, or reload their application.
	if delete(kept.Annotations, status.AskAnnotation); len(kept.Annotations) == 0 {
		kept.Annotations = nil
	}
	for c := range containers(pod) {
		if names, read := resources[c.Name]; read {
			var r corev1.ResourceRequirements
			for _, name := range names {
				r.Limits = keepEntry(r.Limits, c.Resources.Limits, name)
				r.Requests = keepEntry(r.Requests, c.Resources.Requests, name)
			}
			kept.Spec.Containers = append(kept.Spec.Containers, corev1.Container{Name: c.Name, Resources: *r.DeepCopy()})
		}
	}
	return kept
}

// keepEntry adds one entry of all to kept, or every entry if the key is empty.
func keepEntry[M ~map[K]V, K ~string, V any](kept, all M, key K) M {
	if key == "" {
		return maps.Clone(all)
	}
	if value, ok := all[key]; ok {
		if kept == nil {
			kept = M{}
		}
		kept[key] = value
	}
	return kept
}
