package inspect

import (
	"errors"
	"maps"
	"slices"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/tree"
)

// Outcome is what one pod would find in a volume. It has no Tree if either of
// the other fields is set.
type Outcome struct {
	Tree *tree.Tree
	// Absent are the required objects that the input lacks, each as a fault.
	Absent []error
	// Err joins the other faults.
	Err error
}

// Render does for a pod what kubelet and the driver would.
func (v *Volume) Render(pod *corev1.Pod, store *Store) Outcome {
	plan, err := v.Plan(pod)
	if err != nil {
		return Outcome{Err: v.Locate(err)}
	}
	in := render.Inputs{Objects: map[spec.Ref]map[string][]byte{}, Pod: pod}
	var faults []error
	for _, ref := range plan.Refs() {
		in.Objects[ref], err = store.Get(ref)
		faults = append(faults, err)
	}
	var outcome Outcome
	if named := v.CSI.NodePublishSecretRef; named != nil {
		ref := spec.Ref{Kind: spec.Secret, Namespace: pod.Namespace, Name: named.Name}
		if in.NodePublishSecret, err = v.deliver(ref, store); in.NodePublishSecret == nil && err == nil {
			return Outcome{Absent: []error{v.Errorf("nodePublishSecretRef: %w", store.absent(ref))}}
		}
		faults = append(faults, err)
	}
	if err := errors.Join(faults...); err != nil {
		return Outcome{Err: err}
	}

	outcome.Tree, err = plan.Render(in)
	for _, e := range spec.Split(err) {
		if absent, ok := errors.AsType[*render.AbsentError](e); ok {
			outcome.Absent = append(outcome.Absent, v.Locate(&spec.Error{Place: e.Place, Err: store.absent(absent.Ref)}))
		} else {
			faults = append(faults, v.Locate(e))
		}
	}
	outcome.Err = errors.Join(faults...)
	return outcome
}

// deliver reads the Secret as kubelet passes it: in protobuf strings, which must be text.
func (v *Volume) deliver(ref spec.Ref, store *Store) (map[string][]byte, error) {
	data, err := store.Get(ref)
	for _, key := range slices.Sorted(maps.Keys(data)) {
		if !utf8.Valid(data[key]) {
			return nil, v.Errorf("key %q of %s is binary, which kubelet cannot pass as nodePublishSecret; use a secret source", key, ref)
		}
	}
	return data, err
}
