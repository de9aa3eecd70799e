//go:build linux

package volume

import (
	"cmp"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/source"
)

// errUnread is not absence: an optional file must not go while its object is
// still being read.
var errUnread = fault.Errorf(fault.Unavailable, "the driver has restarted and has not heard from the API server yet")

// inputs is all that a render depends on. Its parts are immutable.
type inputs struct {
	objects      []*source.Object
	pod          *corev1.Pod
	secretSerial int
}

// equal compares objects by version, since each identity has its own copy.
func (in inputs) equal(other inputs) bool {
	return slices.EqualFunc(in.objects, other.objects, (*source.Object).Same) && in.pod == other.pod && in.secretSerial == other.secretSerial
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
	if v.pod != nil {
		state := v.pod.State()
		in.pod = state.Pod
		errs = append(errs, state.Err)
		watchErr = cmp.Or(watchErr, state.WatchErr)
		unread = unread || state.Pod == nil
	}
	if err = errors.Join(errs...); err == nil && unread {
		err = errUnread
	}
	return in, watchErr, err
}
