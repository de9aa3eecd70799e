package source

import (
	"fmt"
	"strings"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/kube"
)

// outcome turns a request's error into one that tells the user what to do, and
// tells the pacer whether the API server answered.
func (e *entry) outcome(verb string, err error) error {
	if err != nil && fault.ReasonOf(err) != fault.Internal {
		return err
	}
	// Only the driver's own 401 gets here. That token is renewed without a
	// publish, so it is retried like an outage.
	outage := err != nil && kube.ReasonOf(err) != fault.Forbidden
	if outage {
		e.noteOutage()
	}
	if outage || err != nil && e.serverMayBeStarting() {
		return fault.Errorf(fault.Unavailable, "cannot %s %s: the API server is unavailable: %w", verb, e.ref, err)
	}
	e.cache.pacer.answers.Add(1)
	switch {
	case err == nil:
		return nil
	case e.identity.Driver:
		return fault.Errorf(fault.Forbidden, "the driver's account may not %s %s, though namespace %q is trusted: "+
			"list it under trustedNamespaces in the chart, which creates the Role", verb, e.ref, e.ref.Namespace)
	default:
		return fault.Errorf(fault.Forbidden, "ServiceAccount \"%s/%s\" may not %s %s. To grant that, run:\n%s",
			e.identity.Namespace, e.identity.ServiceAccount, verb, e.ref, e.grantCommands())
	}
}

// grantCommands needs no quoting: every part is a validated Kubernetes name.
func (e *entry) grantCommands() string {
	account := e.identity.Namespace + ":" + e.identity.ServiceAccount
	role := fmt.Sprintf("keymount:%s:%s:%s", account, strings.ToLower(string(e.ref.Kind)), e.ref.Name)
	return fmt.Sprintf("kubectl -n %[1]s create role %[2]s --verb=get,list,watch --resource=%[3]s --resource-name=%[4]s\n"+
		"kubectl -n %[1]s create rolebinding %[2]s --role=%[2]s --serviceaccount=%[5]s",
		e.ref.Namespace, role, kube.Resource(e.ref.Kind), e.ref.Name, account)
}

func (e *entry) noToken() error {
	if e.serverMayBeStarting() {
		return fault.Errorf(fault.Unavailable, "cannot read %s: the API server is back from an outage, and accepts no token of the pod yet", e.ref)
	}
	return fault.Errorf(fault.Unauthorized, "cannot read %s: no token of ServiceAccount \"%s/%s\" is valid. "+
		"Kubelet renews it at its next sync of a running pod, if the CSIDriver has tokenRequests with the audience \"\" and requiresRepublish",
		e.ref, e.identity.Namespace, e.identity.ServiceAccount)
}
