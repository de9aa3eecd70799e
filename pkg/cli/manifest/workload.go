package manifest

import (
	"cmp"
	"errors"
	"maps"
	"strconv"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/render"
)

// Workload is a Pod, or a pod template inside an object of any kind, that has volumes.
type Workload struct {
	*Resource
	// Index tells apart the templates of one object.
	Index int
	// InTemplate says that the pod is inside the object, and not the object itself.
	InTemplate bool
	// Template is as written, apart from the API server's defaults for the
	// ServiceAccount and for resource requests.
	Template corev1.PodTemplateSpec
	// Volumes are the nodes of Template.Spec.Volumes.
	Volumes []*yaml.Node
	// Replicas is a StatefulSet's spec.replicas, where it is set.
	Replicas *int32
	// Err joins what the API server would refuse. Template holds the rest.
	Err error

	firstOrdinal int32
}

// findWorkloads goes by shape and not by kind, which covers custom resources too.
func findWorkloads(r *Resource) []*Workload {
	var found []*Workload
	var search func(n *yaml.Node)
	search = func(n *yaml.Node) {
		if n = Resolve(n); n.Kind == yaml.SequenceNode {
			for _, item := range n.Content {
				search(item)
			}
		} else if volumes := Lookup(n, "spec", "volumes"); volumes != nil && (volumes.Kind == yaml.SequenceNode || Lookup(volumes, "name") != nil) {
			found = append(found, newWorkload(r, len(found), n, volumes))
		} else {
			for e := range Entries(n) {
				search(e.Value)
			}
		}
	}
	search(r.Node)
	return found
}

func newWorkload(r *Resource, index int, template, volumes *yaml.Node) *Workload {
	w := &Workload{Resource: r, Index: index, InTemplate: template != r.Node}
	if volumes.Kind == yaml.SequenceNode {
		w.Volumes = volumes.Content
	}
	d := decoder{resource: r}
	d.into(template, "template", &w.Template)
	if w.IsStatefulSet() {
		d.into(Lookup(r.Node, "spec", "replicas"), "replicas", &w.Replicas)
		d.into(Lookup(r.Node, "spec", "ordinals", "start"), "ordinals.start", &w.firstOrdinal)
	}
	if r.Name == "" {
		d.fail(r.Node, "metadata.name is missing")
	}
	w.Err = errors.Join(d.faults...)

	spec := &w.Template.Spec
	spec.ServiceAccountName = cmp.Or(spec.ServiceAccountName, spec.DeprecatedServiceAccount, "default")
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			if resources := &containers[i].Resources; len(resources.Limits) > 0 {
				requests := maps.Clone(resources.Limits)
				maps.Copy(requests, resources.Requests)
				resources.Requests = requests
			}
		}
	}
	return w
}

// IsStatefulSet reports whether the pods are numbered.
func (w *Workload) IsStatefulSet() bool { return w.Kind == "StatefulSet" }

// NamesPods reports whether Pod gives real names, and not stand-ins for random ones.
func (w *Workload) NamesPods() bool { return w.IsStatefulSet() || w.Kind == "Pod" && !w.Generated }

// Pod returns the i-th pod as its controller would create it, with stand-ins
// for its UID and for a random name. It shares memory with Template.
func (w *Workload) Pod(i int) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: w.Template.ObjectMeta, Spec: w.Template.Spec}
	pod.Name, pod.Namespace = w.Name, w.Namespace
	pod.UID = cmp.Or(pod.UID, "00000000-0000-0000-0000-000000000000")
	switch {
	case w.IsStatefulSet():
		ordinal := strconv.Itoa(int(w.firstOrdinal) + i)
		pod.Name += "-" + ordinal
		pod.Labels = map[string]string{}
		maps.Copy(pod.Labels, w.Template.Labels)
		pod.Labels[render.OrdinalLabel] = ordinal
		pod.Labels["statefulset.kubernetes.io/pod-name"] = pod.Name
	case w.Generated:
		pod.Name += "xxxxx"
	case !w.NamesPods():
		pod.Name += "-xxxxx"
	}
	return pod
}
