package inspect

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/access"
	"github.com/keymount/keymount/pkg/content/spec"
)

// MaxReplicas is the most pods for which per-pod names are expanded.
const MaxReplicas = 10_000

// standInNode is the node of a pod that names none.
const standInNode = "unknown-node"

// PerReplica reports whether the pods of a StatefulSet get different files.
func (v *Volume) PerReplica() bool {
	return v.Workload.IsStatefulSet() && slices.ContainsFunc(v.Spec.Expansions, func(e spec.Expansion) bool {
		return e.Pattern.Uses(spec.PodName) || e.Pattern.Uses(spec.PodOrdinal)
	})
}

// Pods returns one pod or, where their files differ, each replica. A StatefulSet
// that is scaled to nothing counts as having one.
func (v *Volume) Pods(node string) ([]*corev1.Pod, error) {
	count := 1
	if replicas := v.Workload.Replicas; v.PerReplica() && replicas != nil {
		count = max(1, int(*replicas))
	}
	if count > MaxReplicas {
		return nil, v.Errorf("per-pod names are expanded for at most %d replicas, not %d", MaxReplicas, count)
	}
	pods := make([]*corev1.Pod, count)
	for i := range pods {
		pods[i] = v.Workload.Pod(i)
		pods[i].Spec.NodeName = cmp.Or(pods[i].Spec.NodeName, node, standInNode)
	}
	return pods, nil
}

// Refs lists, with repeats, every object that is read as one of the pods. It
// fails on a name that is not known until a pod exists.
func (v *Volume) Refs(rules access.Rules) ([]spec.Ref, error) {
	namespace := v.Workload.Namespace
	var faults []error
	for _, object := range v.Spec.Objects {
		unknown := map[spec.Variable]bool{
			spec.PodName:  !v.Workload.NamesPods(),
			spec.NodeName: v.Workload.Template.Spec.NodeName == "",
		}
		reader := rules.ReaderOf(namespace, spec.Ref{Kind: object.Kind, Namespace: cmp.Or(object.Namespace, namespace)}, false)
		for _, variable := range []spec.Variable{spec.PodName, spec.NodeName} {
			if unknown[variable] && object.Name.Uses(variable) && reader == access.Pod {
				faults = append(faults, &spec.Error{Place: object.Place, Err: fmt.Errorf(
					"cannot list the names of %q, as %s is not known in advance; write this Role by hand, or use a trusted namespace", object.Name, variable)})
			}
		}
	}
	if len(faults) > 0 {
		return nil, v.Locate(errors.Join(faults...))
	}
	pods, err := v.Pods("")
	if err != nil {
		return nil, err
	}
	var refs []spec.Ref
	for _, pod := range pods {
		plan, err := v.Plan(pod)
		if err != nil {
			return nil, v.Locate(err)
		}
		for _, ref := range plan.Refs() {
			if rules.ReaderOf(namespace, ref, plan.ReadsAsNode(ref)) == access.Pod {
				refs = append(refs, ref)
			}
		}
	}
	return refs, nil
}
