package doctor

import (
	"slices"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"
)

func ownActions() []action {
	return []action{{verb: "watch", resource: "pods"}, {verb: "create", resource: "events"}}
}

func (c *cluster) checkDriver() []Finding {
	switch {
	case c.driver == nil && len(c.elsewhere) > 0:
		return []Finding{finding(Problem, "not in namespace %s, but %s has a DaemonSet with its label", c.DriverNamespace, c.elsewhere[0]).
			fix("keymount doctor --driver-namespace %s", c.elsewhere[0])}
	case c.driver == nil:
		return []Finding{finding(Problem, "not installed in namespace %s of this Kubernetes %s", c.DriverNamespace, c.version).
			fix(`helm install keymount deploy/chart --namespace %s --create-namespace --set image.repository="$REPOSITORY"`, c.DriverNamespace)}
	case c.csiDriver == nil:
		return []Finding{finding(Problem, "the CSIDriver %s does not exist", c.DriverName).reinstall()}
	case !ptr.Deref(c.csiDriver.Spec.PodInfoOnMount, false) || !ptr.Deref(c.csiDriver.Spec.RequiresRepublish, false):
		return []Finding{finding(Problem, "the CSIDriver lacks podInfoOnMount or requiresRepublish").reinstall()}
	}
	if f, denied := c.denied(ownActions()); denied {
		return []Finding{f}
	}
	return []Finding{finding(OK, "%s on Kubernetes %s", c.driver.Spec.Template.Spec.Containers[0].Image, c.version)}
}

func (c *cluster) checkGrants() []Finding {
	switch {
	case c.csiDriver == nil:
		return nil
	case !slices.ContainsFunc(c.csiDriver.Spec.TokenRequests, func(r storagev1.TokenRequest) bool { return r.Audience == "" }):
		return []Finding{finding(Problem, "the CSIDriver does not ask kubelet for the pod's token").reinstall()}
	}
	return []Finding{finding(OK, "a pod can read what a Role grants to its ServiceAccount")}
}
