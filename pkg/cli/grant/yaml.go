package grant

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/keymount/keymount/pkg/cli/manifest"
	"github.com/keymount/keymount/pkg/content/access"
	"github.com/keymount/keymount/pkg/content/spec"
)

// ownerLabel is on every grant of one workload, so that those it has outgrown can be found.
const ownerLabel = "keymount.dev/workload"

// YAML returns the Role and the RoleBinding, each after a "---".
//
// Like a workload that names no namespace, they name none, so that
// "kubectl apply -n" puts all three in the same one.
func (g Grant) YAML() string {
	var metadata strings.Builder
	var accountNamespace string
	name := g.name()
	fmt.Fprintf(&metadata, "metadata:\n  name: %s\n", name)
	if !g.Workload.NamespaceGuessed {
		fmt.Fprintf(&metadata, "  namespace: %s\n", manifest.Quote(g.Namespace))
		accountNamespace = "\n    namespace: " + manifest.Quote(g.Workload.Namespace)
	}
	fmt.Fprintf(&metadata, "  labels:\n    %s: %s\n", ownerLabel, manifest.Quote(g.owner()))
	if order := ahead(g.Workload); len(order) > 0 {
		metadata.WriteString("  annotations:\n")
		for _, key := range slices.Sorted(maps.Keys(order)) {
			fmt.Fprintf(&metadata, "    %s: %s\n", key, manifest.Quote(order[key]))
		}
	}
	var out strings.Builder
	header := func(kind string) {
		fmt.Fprintf(&out, "---\napiVersion: rbac.authorization.k8s.io/v1\nkind: %s\n%s", kind, metadata.String())
	}

	header("Role")
	out.WriteString("rules:\n")
	var kind spec.Kind
	for _, ref := range g.Refs {
		if ref.Kind != kind {
			kind = ref.Kind
			fmt.Fprintf(&out, "  - apiGroups: [\"\"]\n    resources: [%s]\n    verbs: [get, list, watch]\n    resourceNames:\n", access.Resource(kind))
		}
		fmt.Fprintf(&out, "      - %s\n", manifest.Quote(ref.Name))
	}

	header("RoleBinding")
	fmt.Fprintf(&out, "roleRef:\n  apiGroup: rbac.authorization.k8s.io\n  kind: Role\n  name: %s\n", name)
	fmt.Fprintf(&out, "subjects:\n  - kind: ServiceAccount\n    name: %s%s\n", manifest.Quote(accountOf(g.Workload).name), accountNamespace)
	return out.String()
}

// ahead returns the annotations that make Helm or Argo CD create a grant just before
// its workload, and keep it as long. A hook would otherwise wait for a grant that comes after it.
func ahead(w *manifest.Workload) map[string]string {
	annotations := map[string]string{}
	before := func(name string) {
		rank, _ := strconv.Atoi(w.Annotation(name)) // Both tools take what is no number for 0.
		annotations[name] = strconv.Itoa(rank - 1)
	}
	const wave = "argocd.argoproj.io/sync-wave"
	for _, tool := range []struct{ prefix, rank, replace string }{
		{"helm.sh/", "helm.sh/hook-weight", "before-hook-creation"},
		{"argocd.argoproj.io/", wave, "BeforeHookCreation"},
	} {
		if hook := w.Annotation(tool.prefix + "hook"); hook != "" {
			policy := w.Annotation(tool.prefix + "hook-delete-policy")
			if !strings.Contains(policy, tool.replace) {
				policy = strings.TrimSuffix(tool.replace+","+policy, ",")
			}
			annotations[tool.prefix+"hook"], annotations[tool.prefix+"hook-delete-policy"] = hook, policy
			before(tool.rank)
		}
	}
	if w.Annotation(wave) != "" {
		before(wave)
	}
	return annotations
}
