package doctor

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
)

func taintActions() []action {
	return []action{{verb: "watch", resource: "nodes"}, {verb: "patch", resource: "nodes"}}
}

func (c *cluster) checkStartupTaint() (findings []Finding) {
	key := c.flag("startup-taint")
	if key != "" {
		findings = append(findings, c.checkTaintRights(key))
	}
	for _, node := range c.nodes {
		for _, taint := range node.Spec.Taints {
			if taint.Key == key {
				findings = append(findings, finding(Note, "not lifted yet, so no pod is scheduled").about(node.Name))
			} else if isOurs(taint) {
				findings = append(findings, finding(Problem, "nothing lifts the taint %s", taint.Key).set("startupTaint="+taint.Key).about(node.Name))
			}
		}
	}
	return findings
}

func isOurs(taint corev1.Taint) bool {
	return strings.HasPrefix(taint.Key, "keymount.dev/") || strings.HasSuffix(taint.Key, "/keymount")
}

func (c *cluster) checkTaintRights(key string) Finding {
	if f, denied := c.denied(taintActions()); denied {
		return f
	}
	if c.taintPolicy == nil || c.taintBinding == nil || !slices.Contains(c.taintBinding.Spec.ValidationActions, admissionv1.Deny) {
		return finding(Problem, "the driver may change any node, because the admission policy %s is not in force", taintPolicyName).reinstall()
	}
	return finding(OK, "the driver lifts %s from its own node", key)
}
