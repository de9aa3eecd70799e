//go:build linux

package volume

import (
	"cmp"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/tree"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/source"
)

// errUnread is not absence: an optional file must not go while its object is
// still being read.
var errUnread = fault.Errorf(fault.Unavailable, "the driver has restarted and has not heard from the API server yet")

// inputs is all that a render depends on. Its parts are immutable, so equal
// pointers mean equal files.
type inputs struct {
	objects      []*source.Object
	pod          *corev1.Pod
	secretSerial int
}

func (in inputs) equal(other inputs) bool {
	return slices.Equal(in.objects, other.objects) && in.pod == other.pod && in.secretSerial == other.secretSerial
}

// rendering is the outcome of the last render, if that cannot change until the
// inputs do.
type rendering struct {
	inputs inputs
	tree   *tree.Tree
	err    error
}

// gather collects the volume's inputs. After a watchErr they are usable, though
// changes will be missed; after an err they are not.
func (v *volume) gather() (in inputs, watchErr, err error) {
	in = inputs{objects: make([]*source.Object, len(v.subscriptions)), secretSerial: v.secretSerial}
	errs := []error{v.secretErr}
	unread := false
	for i, s := range v.subscriptions {
		state := s.State()
		in.objects[i] = state.Object
		errs = append(errs, state.Err)
		watchErr = cmp.Or(watchErr, state.WatchErr)
		unread = unread || state.Object == nil
	}
	if v.plan.UsesPod() {
		listed, podsErr := v.m.Pods.Health()
		watchErr = cmp.Or(watchErr, podsErr)
		v.pod = v.m.Pods.Latest(v.podRef.UID, v.pod)
		if in.pod = v.pod.Pod; in.pod == nil && listed {
			errs = append(errs, fault.Errorf(fault.UnknownPod, "the pod is gone from the API server, so its fields cannot be read"))
		}
		unread = unread || in.pod == nil
	}
	if err = errors.Join(errs...); err == nil && unread {
		err = errUnread
	}
	return in, watchErr, err
}

// render returns the files for in, and computes them only if it must.
func (v *volume) render(in inputs, running bool) (*tree.Tree, error) {
	if last := v.rendered; (last.tree != nil || last.err != nil) && last.inputs.equal(in) {
		return last.tree, last.err
	}
	// The claim on the tmpfs already pays for one copy of the files in memory.
	claim := v.m.Budget.Claim(v.podRef.Namespace)
	defer claim.Release()
	reserved := -v.files.footprint
	var refusal error
	reserve := func(bytes int) error {
		reserved += int64(bytes)
		refusal = claim.Grow(reserved)
		return refusal
	}
	compute := func() (*tree.Tree, error) {
		v.m.Metrics.Renders.Inc()
		return v.plan.Render(render.Inputs{
			Objects: v.objectData(in), Pod: in.pod, NodePublishSecret: v.secretData(), Running: running, Reserve: reserve,
		})
	}

	next := rendering{inputs: in}
	// A frozen volume's objects must not outlive its subscriptions, which pay for them.
	if v.spec.Frozen || v.plan.UsesPod() || v.plan.PerPod() || v.plan.UsesNodePublishSecret() {
		next.tree, next.err = compute()
	} else {
		next.tree, next.err = v.recipe.renderOnce(v.binding, in.objects, running, compute)
	}
	if refusal == nil {
		v.rendered = next
	}
	return next.tree, next.err
}

func (v *volume) objectData(in inputs) map[spec.Ref]map[string][]byte {
	data := make(map[spec.Ref]map[string][]byte, len(in.objects))
	for i, ref := range v.plan.Refs() {
		data[ref] = in.objects[i].Data
	}
	return data
}

// secretData tells an empty Secret from none, which a CSI request cannot.
func (v *volume) secretData() map[string][]byte {
	if v.record.Secret == nil && v.secretName != "" {
		return map[string][]byte{}
	}
	return v.record.Secret
}
