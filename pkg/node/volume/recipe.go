//go:build linux

package volume

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/budget"
)

// parsedBytesPerByte is how much larger than its text a spec can be, while it is
// parsed and after: a YAML template that is all placeholders.
const parsedBytesPerByte = 96

// recipe is what the volumes of one namespace with equal attributes share, as
// the replicas of a workload do: one parse.
type recipe struct {
	attributes map[string]string
	claim      *budget.Claim
	parse      func() (*spec.Spec, error)
}

type recipeKey struct {
	namespace  string
	attributes [sha256.Size]byte
	escapes    bool
}

func (m *Manager) recipeFor(namespace string, attributes map[string]string, escapes bool) (r *recipe, drop func()) {
	parse := spec.Parse
	if !escapes {
		parse = spec.ParseUnescaped
	}
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		_, _ = fmt.Fprintf(hash, "%d %d %s%s", len(name), len(attributes[name]), name, attributes[name])
	}
	return m.recipes.Get(recipeKey{namespace, [sha256.Size]byte(hash.Sum(nil)), escapes}, func() *recipe {
		return &recipe{
			attributes: attributes,
			claim:      m.Budget.Claim(namespace),
			parse: sync.OnceValues(func() (s *spec.Spec, err error) {
				err = fault.Guard(func() error {
					s, err = parse(attributes)
					return err
				})
				return s, err
			}),
		}
	})
}

// Close is called when the last volume lets go.
func (r *recipe) Close() { r.claim.Release() }

func (r *recipe) size() (bytes int64) {
	for name, value := range r.attributes {
		bytes += int64(len(name) + len(value))
	}
	if bytes > spec.MaxAttributeBytes {
		return 0 // Refused, by name, before anything is parsed.
	}
	return bytes * parsedBytesPerByte
}
