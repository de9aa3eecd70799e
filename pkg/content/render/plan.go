// Package render turns a spec, a pod and the objects' values into the files of
// a volume. It does no I/O.
package render

import (
	"cmp"
	"slices"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/tree"
	"github.com/keymount/keymount/pkg/fault"
)

// Plan is a spec applied to one pod. It is immutable, and safe for concurrent use.
type Plan struct {
	spec    *spec.Spec
	binding Binding
	// expanded holds the result of each pattern that has variables.
	expanded map[spec.Pattern]string
	refs     []spec.Ref
	perPod   bool
	// pins are the binding's paths, as they are when no file is at or below them.
	pins []pin
}

// NewPlan expands the spec's names and keys for a pod.
func NewPlan(s *spec.Spec, b Binding) (*Plan, error) {
	p := &Plan{spec: s, binding: b}
	var faults spec.Faults
	p.expandPatterns(&faults)
	p.planPins(&faults)
	if err := faults.Err(); err != nil {
		return nil, err
	}
	for _, object := range s.Objects {
		if ref := p.ref(object); !slices.Contains(p.refs, ref) {
			p.refs = append(p.refs, ref)
		}
	}
	return p, nil
}

func (p *Plan) expandPatterns(faults *spec.Faults) {
	if len(p.spec.Expansions) == 0 {
		return
	}
	b := p.binding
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
		p.perPod = p.perPod || e.Pattern.Uses(spec.PodName) || e.Pattern.Uses(spec.PodOrdinal)
	}
}

// Refs returns the distinct objects that Render reads, in order of first use. It must not be modified.
func (p *Plan) Refs() []spec.Ref { return p.refs }

// UsesPod reports whether Render reads Inputs.Pod.
func (p *Plan) UsesPod() bool { return p.spec.UsesPod }

// UsesNodePublishSecret reports whether Render reads Inputs.NodePublishSecret.
func (p *Plan) UsesNodePublishSecret() bool { return p.spec.UsesNodePublishSecret }

// PerPod reports whether some name or key was expanded from the pod's name or ordinal.
func (p *Plan) PerPod() bool { return p.perPod }

// Empty returns the volume without files. Only its pins remain.
func (p *Plan) Empty() *tree.Tree {
	t := &tree.Tree{DirPerm: p.dirPerm()}
	for _, pinned := range p.pins {
		t.Pins = append(t.Pins, pinned.Pin)
	}
	return t
}

func (p *Plan) expand(pattern spec.Pattern) string {
	return cmp.Or(p.expanded[pattern], string(pattern))
}

func (p *Plan) ref(object *spec.Object) spec.Ref {
	return spec.Ref{Kind: object.Kind, Namespace: cmp.Or(object.Namespace, p.binding.Namespace), Name: p.expand(object.Name)}
}

// describe names an object in an error.
func (p *Plan) describe(object *spec.Object) string {
	if object.Kind == spec.NodePublishSecret {
		return "the Secret of nodePublishSecretRef"
	}
	return p.ref(object).String()
}
