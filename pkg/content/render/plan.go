// Package render turns a spec, a pod and the objects' values into the files of
// a volume. It does no I/O.
package render

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/tree"
	"github.com/keymount/keymount/pkg/fault"
)

// Plan is a spec applied to one pod. It is immutable, and safe for concurrent use.
type Plan struct {
	blueprint
	refs []spec.Ref
	// asNode has an entry for each of refs.
	asNode map[spec.Ref]bool
	// podValues are all that the volume reads of Inputs.Pod.
	podValues []spec.Value
	key       ShareKey
	shareable bool
}

// blueprint is all that a render sees besides its Inputs.
type blueprint struct {
	spec *spec.Spec
	facts
}

// facts is what a render knows of the Binding. The ShareKey covers every field.
type facts struct {
	namespace string
	fsGroup   *int64
	// expanded holds the result of each pattern that has variables.
	expanded map[spec.Pattern]string
	// pins are the binding's paths, as they are when no file is at or below them.
	pins    []pin
	volumes map[string]corev1.ProjectedVolumeSource
}

// NewPlan expands the spec's names and keys for a pod, and adds what its built-in volumes name.
func NewPlan(s *spec.Spec, b Binding) (*Plan, error) {
	p := &Plan{
		blueprint: blueprint{s, facts{namespace: b.Namespace, fsGroup: b.FSGroup, volumes: b.Volumes}},
		asNode:    map[spec.Ref]bool{},
		podValues: slices.Clip(s.PodValues),
	}
	var faults spec.Faults
	p.expandPatterns(b, &faults)
	p.planPins(b, &faults)
	for _, object := range s.Objects {
		ref := p.ref(object)
		p.addRef(ref, ref.Namespace == b.Namespace && slices.Contains(b.Companions, ref))
	}
	for i := range s.Sources {
		if source := &s.Sources[i]; source.Volume != "" {
			if err := p.planVolume(source.Volume); err != nil {
				faults.Add(source.Place, fmt.Errorf("volume %q: %w", source.Volume, err))
			}
		}
	}
	if err := faults.Err(); err != nil {
		return nil, err
	}
	if !p.UsesPod() && !p.UsesNodePublishSecret() {
		p.key, p.shareable = keyOf(p.facts)
	}
	return p, nil
}

// addRef keeps the first answer for an object.
func (p *Plan) addRef(ref spec.Ref, asNode bool) {
	if _, known := p.asNode[ref]; !known {
		p.refs, p.asNode[ref] = append(p.refs, ref), asNode
	}
}

func (p *Plan) expandPatterns(b Binding, faults *spec.Faults) {
	if len(p.spec.Expansions) == 0 {
		return
	}
	p.expanded = make(map[spec.Pattern]string, len(p.spec.Expansions))
	for _, e := range p.spec.Expansions {
		result := e.Pattern.Expand(b.PodName, b.NodeName, b.Ordinal)
		if e.Pattern.Uses(spec.PodOrdinal) && b.Ordinal == "" {
			faults.Addf(e.Place, fault.Invalid, "%s needs the label %s, which the pod lacks; run it in a StatefulSet, or use %s",
				spec.PodOrdinal, OrdinalLabel, spec.PodName)
		} else if err := e.Check(result); err != nil {
			faults.Add(e.Place, err)
		}
		p.expanded[e.Pattern] = result
	}
}

// Refs returns the distinct objects that Render reads: those that the attributes name, in
// order of first use, and then those of built-in volumes. It must not be modified.
func (p *Plan) Refs() []spec.Ref { return p.refs }

// ReadsAsNode reports whether the pod's own spec entitles the volume to one of
// Refs. It does if a companion names the object. It also does if the object is
// read only through a built-in volume that a container mounts: that gives the
// files that kubelet gives the pod, and no other key.
func (p *Plan) ReadsAsNode(ref spec.Ref) bool { return p.asNode[ref] }

// ReadsKey reports whether Render reads a key of an object, if the object has it.
func (p *Plan) ReadsKey(ref spec.Ref, key string) bool {
	for _, o := range p.spec.Objects {
		if p.ref(o) == ref && (len(o.Keys) == 0 || slices.ContainsFunc(o.Keys, func(k *spec.Key) bool { return p.expand(k.Name) == key })) {
			return true
		}
	}
	for _, volume := range p.volumes {
		for _, source := range volume.Sources {
			o := objectOf(source)
			if o.in(p.namespace) == ref && (len(o.items) == 0 || slices.ContainsFunc(o.items, func(item corev1.KeyToPath) bool { return item.Key == key })) {
				return true
			}
		}
	}
	return false
}

// UsesPod reports whether Render reads Inputs.Pod.
func (p *Plan) UsesPod() bool { return len(p.podValues) > 0 }

// UsesNodePublishSecret reports whether Render reads Inputs.NodePublishSecret.
func (p *Plan) UsesNodePublishSecret() bool { return p.spec.UsesNodePublishSecret }

// Empty returns the volume without files. Only its pins remain.
func (p *Plan) Empty() *tree.Tree {
	t := &tree.Tree{DirPerm: p.dirPerm()}
	for _, pinned := range p.pins {
		t.Pins = append(t.Pins, pinned.Pin)
	}
	return t
}

func (p *blueprint) expand(pattern spec.Pattern) string {
	return cmp.Or(p.expanded[pattern], string(pattern))
}

func (p *blueprint) ref(object *spec.Object) spec.Ref {
	return spec.Ref{Kind: object.Kind, Namespace: cmp.Or(object.Namespace, p.namespace), Name: p.expand(object.Name)}
}

// describe names an object in an error.
func (p *blueprint) describe(object *spec.Object) string {
	if object.Kind == spec.NodePublishSecret {
		return "the Secret of nodePublishSecretRef"
	}
	return p.ref(object).String()
}
