package grant

import (
	"fmt"
	"strings"

	"github.com/keymount/keymount/pkg/cli/manifest"
	"github.com/keymount/keymount/pkg/content/spec"
)

// YAML returns the Role and the RoleBinding, each after a "---".
//
// Like a workload that names no namespace, they name none, so that
// "kubectl apply -n" and kustomize put all three in the same one.
func (g Grant) YAML() string {
	var roleNamespace, accountNamespace string
	if !g.Workload.NamespaceGuessed {
		roleNamespace = "\n  namespace: " + manifest.Quote(g.Namespace)
		accountNamespace = "\n    namespace: " + manifest.Quote(g.Workload.Namespace)
	}
	var out strings.Builder
	header := func(kind string) {
		fmt.Fprintf(&out, "---\napiVersion: rbac.authorization.k8s.io/v1\nkind: %s\nmetadata:\n  name: %s%s\n", kind, g.Name, roleNamespace)
	}

	header("Role")
	out.WriteString("rules:\n")
	var kind spec.Kind
	for _, ref := range g.Refs {
		if ref.Kind != kind {
			kind = ref.Kind
			fmt.Fprintf(&out, "  - apiGroups: [\"\"]\n    resources: [%ss]\n    verbs: [get, list, watch]\n    resourceNames:\n", strings.ToLower(string(kind)))
		}
		fmt.Fprintf(&out, "      - %s\n", manifest.Quote(ref.Name))
	}

	header("RoleBinding")
	fmt.Fprintf(&out, "roleRef:\n  apiGroup: rbac.authorization.k8s.io\n  kind: Role\n  name: %s\n", g.Name)
	fmt.Fprintf(&out, "subjects:\n  - kind: ServiceAccount\n    name: %s%s\n", manifest.Quote(g.account()), accountNamespace)
	return out.String()
}
