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
	"github.com/keymount/keymount/pkg/content/access"
	"github.com/keymount/keymount/pkg/content/spec"
)

// Grant lets one workload's ServiceAccount read named objects in one namespace.
type Grant struct {
	Workload  *manifest.Workload
	Namespace string
	// Refs are sorted and never empty.
	Refs []spec.Ref
}

// For returns the grants for the objects that are read as the pod.
func For(volumes []*inspect.Volume, nodeAccess bool, trusted []string) ([]Grant, error) {
	rules := access.Rules{NodeAccess: nodeAccess, Trusted: trusted}
	var faults []error
	var workloads []*manifest.Workload
	needs := map[*manifest.Workload][]spec.Ref{}
	for _, v := range volumes {
		w := v.Workload
		refs, err := v.Refs(rules)
		if w.NamespaceGuessed && (len(trusted) > 0 || namesNamespace(v.Spec)) {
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
	seen := map[[2]string]bool{}
	for _, w := range workloads {
		for _, g := range split(w, needs[w]) {
			if key := [2]string{g.Namespace, g.name()}; !seen[key] {
				seen[key] = true
				grants = append(grants, g)
			}
		}
	}
	return grants, errors.Join(faults...)
}

func namesNamespace(s *spec.Spec) bool {
	return slices.ContainsFunc(s.Objects, func(o *spec.Object) bool { return o.Namespace != "" })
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
		grants = append(grants, Grant{w, namespace, byNamespace[namespace]})
	}
	return grants
}

var unsafeInName = regexp.MustCompile(`[^a-z0-9]+`)

// owner names the workload, in a way that no other shares and that fits a label.
func (g Grant) owner() string {
	w := g.Workload
	identity := []string{w.Group, w.Kind, w.Name}
	if g.Namespace != w.Namespace {
		identity = append(identity, w.Namespace)
	}
	readable := strings.Trim(unsafeInName.ReplaceAllString(strings.ToLower(w.Name), "-"), "-")
	return strings.TrimPrefix(readable[:min(len(readable), 32)]+"-"+digest(identity), "-")
}

// name is that of the Role and of the RoleBinding. It changes with what is
// granted, so a new grant takes nothing from old pods, or from a rollback.
func (g Grant) name() string {
	granted := []string{accountOf(g.Workload).name}
	for _, ref := range g.Refs {
		granted = append(granted, string(ref.Kind), ref.Name)
	}
	return "keymount-" + g.owner() + "-" + digest(granted)
}

func digest(parts []string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return fmt.Sprintf("%x", sum[:5])
}
