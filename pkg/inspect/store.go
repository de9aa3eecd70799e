package inspect

import (
	"bytes"
	"maps"
	"sync"

	"github.com/keymount/keymount/pkg/manifest"
	"github.com/keymount/keymount/pkg/spec"
)

// Store stands in for the API server. It decodes an object when first asked,
// so one that no volume uses cannot fail a run.
type Store struct {
	objects map[spec.Ref]func() (map[string][]byte, error)
	// namespaces has one namespace for each kind and name.
	namespaces map[spec.Ref]string
}

// NewStore holds the objects of a set.
func NewStore(set *manifest.Set) *Store {
	s := &Store{objects: map[spec.Ref]func() (map[string][]byte, error){}, namespaces: map[spec.Ref]string{}}
	copies := map[spec.Ref][]*manifest.Object{}
	for _, o := range set.Objects {
		ref := spec.Ref{Kind: spec.Kind(o.Kind), Namespace: o.Namespace, Name: o.Name}
		copies[ref] = append(copies[ref], o)
		s.namespaces[spec.Ref{Kind: ref.Kind, Name: ref.Name}] = o.Namespace
	}
	for ref, same := range copies {
		s.objects[ref] = sync.OnceValues(func() (map[string][]byte, error) { return agreedData(same) })
	}
	return s
}

// Get returns an object's keys, or nil if it is absent.
func (s *Store) Get(ref spec.Ref) (map[string][]byte, error) {
	if get, ok := s.objects[ref]; ok {
		return get()
	}
	return nil, nil
}

func agreedData(copies []*manifest.Object) (map[string][]byte, error) {
	var first map[string][]byte
	for _, o := range copies {
		data, err := o.Data()
		if err != nil {
			return nil, err
		}
		if first != nil && !maps.EqualFunc(first, data, bytes.Equal) {
			return nil, o.Position().Errorf("%s is also at %s, with other data; pass only one", o, copies[0].Position())
		}
		first = data
	}
	return first, nil
}
