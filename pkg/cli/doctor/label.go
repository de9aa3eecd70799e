package doctor

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const liveLabel = "keymount.dev/live"

// checkLabel says whether the label converts pods, and where it is set in vain.
func (c *cluster) checkLabel() []Finding {
	policy := c.checkPolicy()
	findings := []Finding{policy}
	for _, namespace := range c.namespaces {
		var f Finding
		switch value, labelled := namespace.Labels[liveLabel]; {
		case !labelled || value == "false" || namespace.DeletionTimestamp != nil:
			continue
		case value != "true":
			f = finding(Problem, "the label has the value %q, which converts nothing", value).fix("kubectl label --overwrite namespace %s %s=true", namespace.Name, liveLabel)
		case policy.State == Problem:
			continue
		case policy.State == Note:
			f = finding(Problem, "labelled, but no pod is converted").fix("%s", policy.Fix)
		case !c.policyCovers(&namespace):
			f = finding(Problem, "labelled, but the policy covers only trusted namespaces").set(c.nodeAccessValue())
		default:
			f = finding(OK, "new pods are converted")
		}
		findings = append(findings, f.about(namespace.Name))
	}
	return findings
}

func (c *cluster) checkPolicy() Finding {
	bound := slices.ContainsFunc(c.policyBindings, func(b admissionv1.MutatingAdmissionPolicyBinding) bool { return b.Spec.PolicyName == policyName })
	switch {
	case c.policyAPI == "" && c.atLeast(34):
		return finding(Note, "this cluster does not serve MutatingAdmissionPolicy, which is on by default from Kubernetes 1.36").
			fix("run `keymount migrate` instead, or start the API server with --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true")
	case c.policyAPI == "":
		return finding(Note, "this cluster does not serve MutatingAdmissionPolicy, which is on by default from Kubernetes 1.36").fix("run `keymount migrate` instead")
	case c.policy != nil && bound && c.csiDriver == nil:
		return finding(Problem, "the policy converts pods, which cannot start without the driver").
			fix("install the driver, or run `kubectl delete mutatingadmissionpolicybindings --selector %s`", chartLabel)
	case c.policy != nil && bound:
		return finding(OK, "the admission policy is installed (%s)", c.policyAPI)
	case c.driver == nil && c.atLeast(impersonationSince):
		return finding(Note, "this cluster serves MutatingAdmissionPolicy (%s), so the chart will install the policy", c.policyAPI)
	case c.readsAsNode() || len(c.trusted()) > 0:
		return finding(Note, "this cluster serves MutatingAdmissionPolicy (%s), but the policy or its bindings are not installed", c.policyAPI).reinstall()
	}
	return finding(Note, "this cluster serves MutatingAdmissionPolicy (%s), but the policy needs node access", c.policyAPI).set(c.nodeAccessValue())
}

func (c *cluster) policyCovers(namespace *corev1.Namespace) bool {
	constraints := c.policy.Spec.MatchConstraints
	if constraints == nil || constraints.NamespaceSelector == nil {
		return true
	}
	selector, err := metav1.LabelSelectorAsSelector(constraints.NamespaceSelector)
	return err == nil && selector.Matches(labels.Set(namespace.Labels))
}
