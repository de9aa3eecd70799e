package grant

import (
	"github.com/keymount/keymount/pkg/cli/manifest"
)

// Warnings says where a grant reaches further than its volume, or may not reach it.
func Warnings(grants []Grant, set *manifest.Set) []error {
	tokenless := map[[2]string]bool{}
	for _, account := range set.ServiceAccounts {
		if manifest.Scalar(manifest.Lookup(account.Node, "automountServiceAccountToken")) == false {
			tokenless[[2]string{account.Namespace, account.Name}] = true
		}
	}
	var warnings []error
	for i, g := range grants {
		w := g.Workload
		if name, ok := g.sharedName(); ok {
			warnings = append(warnings, w.Position().Errorf("%s reads a Secret and a ConfigMap that are both named %q; if kustomize generates both, "+
				"it gives the Role one hash for the two, so rename one or run rbac on kustomize's output", w, name))
		}
		if i > 0 && grants[i-1].Workload == w {
			continue
		}
		mounted := !tokenless[[2]string{w.Namespace, g.account()}]
		if own := w.Template.Spec.AutomountServiceAccountToken; own != nil {
			mounted = *own
		}
		if mounted {
			warnings = append(warnings, w.Position().Errorf("%s mounts its ServiceAccount's token, with which it can read every key of the granted objects; "+
				"set automountServiceAccountToken: false", w))
		}
		if g.account() == "default" {
			warnings = append(warnings, w.Position().Errorf(`%s runs as the "default" ServiceAccount, so other pods of the namespace share its grant; `+
				"set serviceAccountName to an account of its own", w))
		}
	}
	return warnings
}

func (g Grant) sharedName() (string, bool) {
	seen := map[string]bool{}
	for _, ref := range g.Refs {
		if seen[ref.Name] {
			return ref.Name, true
		}
		seen[ref.Name] = true
	}
	return "", false
}
