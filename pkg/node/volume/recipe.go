//go:build linux

package volume

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/tree"
	"github.com/keymount/keymount/pkg/node/budget"
	"github.com/keymount/keymount/pkg/node/source"
)

// parsedBytesPerByte is how much larger than its text a spec can be, while it is
// parsed and after: a YAML template that is all placeholders.
const parsedBytesPerByte = 96

// recipe is what the volumes of one namespace with equal attributes share, as
// the replicas of a workload do: one parse, and one render for each change.
type recipe struct {
	attributes map[string]string
	claim      *budget.Claim
	parse      func() (*spec.Spec, error)

	mu   sync.Mutex
	last sharedRender
}

type recipeKey struct {
	namespace  string
	attributes [sha256.Size]byte
}

type sharedRender struct {
	binding render.Binding
	objects []*source.Object
	running bool
	tree    *tree.Tree
}

func (m *Manager) recipeFor(namespace string, attributes map[string]string) (r *recipe, release func()) {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		_, _ = fmt.Fprintf(hash, "%d %d %s%s", len(name), len(attributes[name]), name, attributes[name])
	}
	return m.recipes.get(recipeKey{namespace, [sha256.Size]byte(hash.Sum(nil))}, func() *recipe {
		return &recipe{
			attributes: attributes,
			claim:      m.Budget.Claim(namespace),
			parse:      sync.OnceValues(func() (*spec.Spec, error) { return spec.Parse(attributes) }),
		}
	})
}

func (r *recipe) close() { r.claim.Release() }

func (r *recipe) size() (bytes int64) {
	for name, value := range r.attributes {
		bytes += int64(len(name) + len(value))
	}
	if bytes > spec.MaxAttributeBytes {
		return 0 // Refused, by name, before anything is parsed.
	}
	return bytes * parsedBytesPerByte
}

// renderOnce returns the tree that another volume just got from the same
// inputs, or else calls compute. It is only for plans that read nothing but
// objects and the binding's paths and group.
func (r *recipe) renderOnce(binding render.Binding, objects []*source.Object, running bool, compute func() (*tree.Tree, error)) (*tree.Tree, error) {
	binding.PodName, binding.Ordinal = "", ""
	r.mu.Lock()
	defer r.mu.Unlock()
	// A running pod's tree may pass over a subPath that a new pod is refused for.
	usable := r.last.tree != nil && (running || !r.last.running || len(binding.SubPaths) == 0)
	if usable && slices.Equal(r.last.objects, objects) && reflect.DeepEqual(&r.last.binding, &binding) {
		return r.last.tree, nil
	}
	t, err := compute()
	r.last = sharedRender{binding, objects, running, t}
	return t, err
}
