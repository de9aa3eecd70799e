package doctor

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// impersonationSince is the first minor release with constrained impersonation on by default.
const impersonationSince = 36

func impersonationActions() []action {
	return []action{
		{verb: "impersonate:associated-node", group: "authentication.k8s.io", resource: "nodes"},
		{verb: "impersonate-on:associated-node:watch", resource: "secrets"},
		{verb: "impersonate-on:associated-node:watch", resource: "configmaps"},
	}
}

func trustedActions(namespace string) []action {
	return []action{{verb: "watch", resource: "secrets", namespace: namespace}, {verb: "watch", resource: "configmaps", namespace: namespace}}
}

func (c *cluster) impersonates() bool { return c.flag("impersonate-node") == "true" }

func (c *cluster) readsAsNode() bool { return c.impersonates() || c.flag("node-kubeconfig") != "" }

// nodeAccessValue is the chart value that lets the driver read as the node on this cluster.
func (c *cluster) nodeAccessValue() string {
	if c.atLeast(impersonationSince) {
		return "nodeAccess.impersonate=true"
	}
	return "nodeAccess.kubeconfig to kubelet's kubeconfig on the nodes; kubeadm's is /etc/kubernetes/kubelet.conf"
}

func (c *cluster) checkNodeAccess() []Finding {
	switch {
	case c.driver == nil && c.atLeast(impersonationSince):
		return []Finding{finding(Note, "this cluster has constrained impersonation, which the chart will use")}
	case !c.readsAsNode() && c.atLeast(impersonationSince):
		return []Finding{finding(Note, "off, so pods need a grant or a trusted namespace").set(c.nodeAccessValue())}
	case !c.readsAsNode():
		return []Finding{finding(Note, "off, so pods need a grant or a trusted namespace; impersonation needs Kubernetes 1.%d", impersonationSince).set(c.nodeAccessValue())}
	case !c.impersonates():
		return []Finding{finding(OK, "by kubelet's kubeconfig, so a pod's built-in volumes need no grant")}
	}
	if f, denied := c.denied(impersonationActions()); denied {
		return []Finding{f}
	}
	if !c.atLeast(impersonationSince) {
		return []Finding{finding(Problem, "by impersonation, which is on by default only from Kubernetes 1.%d", impersonationSince).
			set("nodeAccess.impersonate=false, and " + c.nodeAccessValue())}
	}
	return []Finding{finding(OK, "by impersonation, so a pod's built-in volumes need no grant")}
}

func (c *cluster) trusted() []string {
	return strings.FieldsFunc(strings.Join(c.flags("trusted-namespaces"), ","), func(r rune) bool { return r == ',' || r == ' ' })
}

func (c *cluster) checkTrusted() (findings []Finding) {
	for _, name := range c.trusted() {
		f, denied := c.denied(trustedActions(name))
		switch {
		case !slices.ContainsFunc(c.namespaces, func(n corev1.Namespace) bool { return n.Name == name }):
			f = finding(Note, "listed, but deleted").fix("remove it from the chart value trustedNamespaces")
		case !denied:
			f = finding(OK, "pods need no grant")
		}
		findings = append(findings, f.about(name))
	}
	return findings
}
