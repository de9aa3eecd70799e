package inspect

import (
	"bytes"
	"fmt"
	"maps"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keymount/keymount/pkg/cli/manifest"
	"github.com/keymount/keymount/pkg/content/spec"
)

// Store stands in for the API server. It decodes an object when first asked,
// so one that no volume uses cannot fail a run.
type Store struct {
	// Otherwise ends the advice on an absent object, as in ", or pass --allow-missing".
	Otherwise string

	objects map[spec.Ref]func() (map[string][]byte, error)
	// namespaces has one namespace for each kind and name.
	namespaces map[spec.Ref]string
	// encrypted are the objects whose values cannot be read, and so count as absent.
	encrypted map[spec.Ref]*manifest.Object
	// misnamed is an object whose name the API server would refuse.
	misnamed *manifest.Object
}

// NewStore holds the objects of a set.
func NewStore(set *manifest.Set) *Store {
	s := &Store{
		objects:    map[spec.Ref]func() (map[string][]byte, error){},
		namespaces: map[spec.Ref]string{},
		encrypted:  map[spec.Ref]*manifest.Object{},
	}
	copies := map[spec.Ref][]*manifest.Object{}
	for _, o := range set.Objects {
		ref := spec.Ref{Kind: spec.Kind(o.Kind), Namespace: o.Namespace, Name: o.Name}
		if o.Encrypted() {
			s.encrypted[ref] = o
			continue
		}
		copies[ref] = append(copies[ref], o)
		s.namespaces[spec.Ref{Kind: ref.Kind, Name: ref.Name}] = o.Namespace
		if s.misnamed == nil && ref.Kind != spec.Service && (o.Name == "" || !o.Generated && len(validation.IsDNS1123Subdomain(o.Name)) > 0) {
			s.misnamed = o
		}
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

// absent says that an object is not in the input, with the likeliest cause.
func (s *Store) absent(ref spec.Ref) error {
	if o := s.encrypted[ref]; o != nil {
		return fmt.Errorf("%s at %s is encrypted (add the output of sops decrypt with -f%s)", ref, o.Position(), s.Otherwise)
	}
	if strings.Contains(ref.Name, standInNode) {
		return fmt.Errorf("%s is not in the input (pass --node-name for %s%s)", ref, spec.NodeName, s.Otherwise)
	}
	if namespace, ok := s.namespaces[spec.Ref{Kind: ref.Kind, Name: ref.Name}]; ok {
		return fmt.Errorf("%s is not in the input, though one is in namespace %q (-n sets it for objects that name none)", ref, namespace)
	}
	if o := s.misnamed; o != nil {
		return fmt.Errorf("%s is not in the input, where the %s at %s has no valid metadata.name", ref, o.Kind, o.Position())
	}
	return fmt.Errorf("%s is not in the input (add it with -f%s)", ref, s.Otherwise)
}
