package grant

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/pkg/cli/inspect"
	"github.com/keymount/keymount/pkg/cli/manifest"
	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
)

// account is a ServiceAccount.
type account struct{ namespace, name string }

func accountOf(w *manifest.Workload) account {
	return account{w.Namespace, w.Template.Spec.ServiceAccountName}
}

// exposures knows who holds each account's token, and what their volumes show them.
type exposures struct {
	tokenless map[account]bool
	holders   map[account][]*manifest.Workload
	shown     map[*manifest.Workload]map[spec.Ref]bool
	// harmless remembers what every holder of an account's token is shown.
	harmless map[accountRef]bool
}

type accountRef struct {
	account
	spec.Ref
}

// Exposures names each grant with which a container's token could read more than
// its volumes show. A Role cannot select keys, nor tell one account's pods apart.
func Exposures(grants []Grant, volumes []*inspect.Volume, set *manifest.Set) []error {
	e := exposures{map[account]bool{}, map[account][]*manifest.Workload{}, map[*manifest.Workload]map[spec.Ref]bool{}, map[accountRef]bool{}}
	for _, a := range set.ServiceAccounts {
		e.tokenless[account{a.Namespace, a.Name}] = manifest.Scalar(manifest.Lookup(a.Node, "automountServiceAccountToken")) == false
	}
	for _, w := range set.Workloads {
		if e.holdsToken(w) {
			e.holders[accountOf(w)] = append(e.holders[accountOf(w)], w)
			e.shown[w] = map[spec.Ref]bool{}
		}
	}
	for _, v := range volumes {
		if shown := e.shown[v.Workload]; shown != nil {
			maps.Copy(shown, v.ShownWhole())
		}
	}
	var found []error
	for _, g := range grants {
		if err := e.check(g); err != nil {
			found = append(found, err)
		}
	}
	return found
}

func (e exposures) holdsToken(w *manifest.Workload) bool {
	pod := &w.Template.Spec
	for _, v := range pod.Volumes {
		if slices.ContainsFunc(render.Projections(&v), func(p corev1.VolumeProjection) bool { return p.ServiceAccountToken != nil }) {
			return true
		}
	}
	if pod.AutomountServiceAccountToken != nil {
		return *pod.AutomountServiceAccountToken
	}
	return !e.tokenless[accountOf(w)]
}

func (e exposures) check(g Grant) error {
	w, a := g.Workload, accountOf(g.Workload)
	if a.name == "default" && !e.tokenless[a] {
		return w.Position().Errorf(`%s runs as the "default" ServiceAccount, so a grant would let any pod of that account read %s`, w, g.Refs[0])
	}
	for _, ref := range g.Refs {
		if e.harmless[accountRef{a, ref}] {
			continue
		}
		for _, holder := range e.holders[a] {
			if !e.shown[holder][ref] {
				return w.Position().Errorf("%s needs a grant of %s, with which the token that %s mounts would read more than its volumes show", w, ref, holder)
			}
		}
		e.harmless[accountRef{a, ref}] = true
	}
	return nil
}
