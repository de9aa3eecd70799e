//go:build linux

package source

import (
	"github.com/keymount/keymount/pkg/content/access"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/node/kube"
)

// explain turns a request's error into one that tells the user what to do.
func (e *entry) explain(verb string, err error) error {
	switch {
	case err == nil || fault.ReasonOf(err) != fault.Internal:
		return err
	case kube.ReasonOf(err) != fault.Forbidden:
		// That includes a 401 for the driver or the node, whose credentials are renewed without a publish.
		return fault.Errorf(fault.Unavailable, "cannot %s %s: the API server is unavailable: %w", verb, e.ref, err)
	case e.identity.Reader == access.Node:
		return fault.Errorf(fault.Forbidden, "the node may not %s %s, though the pod's spec names it: "+
			"have the cluster's operator run \"keymount doctor\": %w", verb, e.ref, err)
	case e.identity.Reader == access.Driver:
		return fault.Errorf(fault.Forbidden, "the driver's account may not %s %s: "+
			"upgrade the chart, which gives it Services, and a Role in each of trustedNamespaces", verb, e.ref)
	}
	return fault.Errorf(fault.Forbidden, "ServiceAccount \"%s/%s\" may not %s %s. %s "+
		"A grant of get, list and watch shows every key of the object to every pod of that account; \"keymount rbac\" prints one where that is safe",
		e.identity.Namespace, e.identity.ServiceAccount, verb, e.ref, e.waysWithoutAGrant())
}

func (e *entry) waysWithoutAGrant() string {
	switch {
	case e.ref.Namespace != e.identity.Namespace:
		return "An object in another namespace needs a grant there, to a ServiceAccount of this workload's own with automountServiceAccountToken: false."
	case e.cache.client.HasNodeAccess():
		return "It needs no grant if the pod also names it in a secret, configMap or projected volume that no container mounts."
	}
	return "It needs no grant once the cluster's operator sets the chart's nodeAccess or trustedNamespaces; \"keymount doctor\" says which."
}

func (e *entry) noToken() error {
	account := e.identity.Namespace + "/" + e.identity.ServiceAccount
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.any(func(s *Subscription) bool { return s.subscriber.Token.current.Load() != nil }) {
		return fault.Errorf(fault.Unauthorized, "cannot read %s: kubelet sent no token of ServiceAccount %q: "+
			"the CSIDriver must have tokenRequests with the audience \"\", and requiresRepublish", e.ref, account)
	}
	return fault.Errorf(fault.Unauthorized, "cannot read %s: the API server rejects the pod's token of ServiceAccount %q, "+
		"as it does once a token has expired or its account was re-created. "+
		"Kubelet replaces a token when it is 48 minutes old; to mend this at once, replace the pod", e.ref, account)
}
