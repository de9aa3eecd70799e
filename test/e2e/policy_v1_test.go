//go:build e2e

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/cel/environment"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"
)

// policyV1 compiles a policy of deploy/plain/1.36 with the API server's own library,
// which is newer than any server that the tests can run. It ignores the policy's selectors.
func policyV1(t *testing.T, name string) func(t *testing.T, pod, old *corev1.Pod) *corev1.Pod {
	t.Helper()
	text, err := os.ReadFile(admin.Path("deploy/plain/1.36/keymount.yaml"))
	require.NoError(t, err)
	var policy admissionv1.MutatingAdmissionPolicy
	for document := range strings.SplitSeq(string(text), "\n---\n") {
		if strings.Contains(document, "kind: MutatingAdmissionPolicy\nmetadata:\n  name: "+name+"\n") {
			require.NoError(t, yaml.UnmarshalStrict([]byte(document), &policy))
		}
	}
	require.Len(t, policy.Spec.Mutations, 1)

	compiler, err := cel.NewCompositedCompiler(environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()))
	require.NoError(t, err)
	var options cel.OptionalVariableDeclarations
	for _, v := range policy.Spec.Variables {
		result := compiler.CompileAndStoreVariable(&validating.Variable{Name: v.Name, Expression: v.Expression}, options, environment.NewExpressions)
		require.Nil(t, result.Error)
	}
	var conditions []cel.ExpressionAccessor
	for _, c := range policy.Spec.MatchConditions {
		conditions = append(conditions, (*matchconditions.MatchCondition)(&c))
	}
	matcher := matchconditions.NewMatcher(compiler.CompileCondition(conditions, options, environment.NewExpressions), new(admissionv1.Fail), "policy", "admit", name)
	options.HasPatchTypes = true
	mutation := &patch.JSONPatchCondition{Expression: policy.Spec.Mutations[0].JSONPatch.Expression}
	patcher := patch.NewJSONPatcher(compiler.CompileMutatingEvaluator(mutation, options, environment.NewExpressions))

	return func(t *testing.T, pod, old *corev1.Pod) *corev1.Pod {
		t.Helper()
		kind, resource := corev1.SchemeGroupVersion.WithKind("Pod"), corev1.SchemeGroupVersion.WithResource("pods")
		objects := admission.NewObjectInterfacesFromScheme(scheme.Scheme)
		request := admission.NewAttributesRecord(pod, old, kind, "", pod.Name, resource, "", admission.Update, nil, false, nil)
		attributes, err := admission.NewVersionedAttributes(request, kind, objects)
		require.NoError(t, err)
		ctx := compiler.CreateContext(t.Context())
		match := matcher.Match(ctx, attributes, nil, nil)
		require.NoError(t, match.Error)
		if !match.Matches {
			return pod
		}
		patched, err := patcher.Patch(ctx, patch.Request{MatchedResource: resource, VersionedAttributes: attributes, ObjectInterfaces: objects}, celconfig.RuntimeCELCostBudget)
		require.NoError(t, err)
		return patched.(*corev1.Pod)
	}
}
