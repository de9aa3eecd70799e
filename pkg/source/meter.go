package source

import (
	"context"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/keymount/keymount/pkg/kube"
	"github.com/keymount/keymount/pkg/spec"
)

type getter func(context.Context, kube.Caller, spec.Ref) (runtime.Object, error)

// meter charges one response, or one watch, to its entry's claim as the bytes
// arrive.
type meter struct {
	entry   *entry
	bytes   atomic.Int64
	refusal atomic.Pointer[error]
}

func (m *meter) count(bytes int) error {
	err := m.entry.reserve(m.bytes.Add(int64(bytes)), 0)
	if err != nil {
		m.refusal.Store(&err)
	}
	return err
}

// keep trims a decoded object and claims the memory to hold it.
func (m *meter) keep(obj runtime.Object) (*Object, error) {
	m.bytes.Store(0)
	object, err := trim(obj)
	if err != nil {
		return nil, err
	}
	return object, m.entry.reserve(0, object.size())
}

// explain replaces the read error that a refusal caused with the refusal.
func (m *meter) explain(err error) error {
	if refusal := m.refusal.Load(); err != nil && refusal != nil {
		return *refusal
	}
	return err
}
