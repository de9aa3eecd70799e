package manifest

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/yamlnode"
)

// Workload is a Pod, or a pod template inside an object of any kind.
type Workload struct {
	*Resource
	// Path leads from the object to the pod or template, as written: aliases are not resolved.
	Path []*yaml.Node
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
	var search func(path []*yaml.Node)
	search = func(path []*yaml.Node) {
		switch n := yamlnode.Resolve(path[len(path)-1]); {
		case n.Kind == yaml.SequenceNode:
			for _, item := range n.Content {
				search(append(path, item))
			}
		case isPodSpec(Lookup(n, "spec")):
			found = append(found, newWorkload(r, slices.Clone(path)))
		default:
			for e := range Entries(n) {
				search(append(path, e.In, e.Value))
			}
		}
	}
	search([]*yaml.Node{r.Node})
	return found
}

// isPodSpec also takes volumes that lack their dash, so that the slip is reported.
func isPodSpec(n *yaml.Node) bool {
	volumes := Lookup(n, "volumes")
	return len(items(Lookup(n, "containers"))) > 0 || volumes != nil && (volumes.Kind == yaml.SequenceNode || Lookup(volumes, "name") != nil)
}

func newWorkload(r *Resource, path []*yaml.Node) *Workload {
	w := &Workload{Resource: r, Path: path}
	w.Volumes = items(Lookup(w.TemplateNode(), "spec", "volumes"))
	d := decoder{resource: r}
	w.Template = decode[corev1.PodTemplateSpec](&d, w.TemplateNode(), "template")
	for _, volume := range w.Volumes {
		d.only(Lookup(volume, "csi"), "csi", "driver", "readOnly", "fsType", "volumeAttributes", "nodePublishSecretRef")
	}
	if w.IsStatefulSet() {
		w.Replicas = decode[*int32](&d, Lookup(r.Node, "spec", "replicas"), "replicas")
		w.firstOrdinal = decode[int32](&d, Lookup(r.Node, "spec", "ordinals", "start"), "ordinals.start")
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

// TemplateNode is the node of Template.
func (w *Workload) TemplateNode() *yaml.Node { return yamlnode.Resolve(w.Path[len(w.Path)-1]) }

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
