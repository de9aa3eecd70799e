// Package grant works out the least rights that workloads need for their volumes.
package grant

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/keymount/keymount/pkg/cli/inspect"
	"github.com/keymount/keymount/pkg/cli/manifest"
	"github.com/keymount/keymount/pkg/content/spec"
)

// Grant lets one workload's ServiceAccount read named objects in one namespace.
type Grant struct {
	Workload *manifest.Workload
	// Name is that of the Role and of the RoleBinding.
	Name      string
	Namespace string
	// Refs are sorted and never empty.
	Refs []spec.Ref
}

// For returns the grants that the volumes need. In a trusted namespace the
// driver's own account reads the pod's objects, so those need none.
func For(volumes []*inspect.Volume, trusted []string) ([]Grant, error) {
	var faults []error
	var workloads []*manifest.Workload
	needs := map[*manifest.Workload][]spec.Ref{}
	for _, v := range volumes {
		w := v.Workload
		refs, err := v.Refs(slices.Contains(trusted, w.Namespace))
		if w.NamespaceGuessed && len(v.Spec.Objects) > 0 && (len(trusted) > 0 || namesNamespace(v.Spec)) {
			err = errors.Join(err, v.Errorf("its grants depend on the workload's namespace; set metadata.namespace or pass -n"))
		}
		if err != nil {
			faults = append(faults, err)
			continue
		}
		if _, known := needs[w]; !known {
			workloads = append(workloads, w)
		}
		needs[w] = append(needs[w], refs...)
	}

	var grants []Grant
	byName := map[[2]string]Grant{}
	for _, w := range workloads {
		for _, g := range split(w, needs[w]) {
			key := [2]string{g.Namespace, g.Name}
			if first, taken := byName[key]; !taken {
				byName[key] = g
				grants = append(grants, g)
			} else if first.account() != g.account() || !slices.Equal(first.Refs, g.Refs) {
				faults = append(faults, w.Position().Errorf("%s is also at %s, with other needs; pass only one", w, first.Workload.Position()))
			}
		}
	}
	return grants, errors.Join(faults...)
}

func namesNamespace(s *spec.Spec) bool {
	return slices.ContainsFunc(s.Objects, func(o *spec.Object) bool { return o.Namespace != "" })
}

func (g Grant) account() string { return g.Workload.Template.Spec.ServiceAccountName }

// String describes the grant in a sentence.
func (g Grant) String() string {
	objects := make([]string, len(g.Refs))
	for i, ref := range g.Refs {
		objects[i] = ref.String()
	}
	return fmt.Sprintf("ServiceAccount %q needs get, list and watch on %s", g.account(), strings.Join(objects, ", "))
}

// split makes one grant for each namespace.
func split(w *manifest.Workload, refs []spec.Ref) []Grant {
	slices.SortFunc(refs, func(a, b spec.Ref) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	byNamespace := map[string][]spec.Ref{}
	for _, ref := range slices.Compact(refs) {
		byNamespace[ref.Namespace] = append(byNamespace[ref.Namespace], ref)
	}
	var grants []Grant
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		g := Grant{Workload: w, Namespace: namespace, Refs: byNamespace[namespace]}
		g.Name = name(g)
		grants = append(grants, g)
	}
	return grants
}

var unsafeInName = regexp.MustCompile(`[^a-z0-9]+`)

// name depends on the workload's identity alone. So two workloads never share a
// Role, even from separate runs, and applying a later run narrows the same Role.
func name(g Grant) string {
	w := g.Workload
	identity := []any{w.Group, w.Kind, w.Name, w.Index}
	if g.Namespace != w.Namespace {
		identity = append(identity, w.Namespace)
	}
	if w.Generated { // Different workloads may share a generateName.
		identity = append(identity, g.String())
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v", identity))
	readable := unsafeInName.ReplaceAllString(strings.ToLower(w.Name), "-")
	return fmt.Sprintf("keymount-%s-%x", strings.Trim(readable[:min(len(readable), 40)], "-"), sum[:5])
}
