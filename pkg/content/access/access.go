// Package access decides who an object is read as. The driver acts on the
// answer, and the command line prints grants by it, so the two always agree.
package access

import (
	"slices"
	"strings"

	"github.com/keymount/keymount/pkg/content/spec"
)

// Reader is whose rights a request uses.
type Reader int

const (
	// Pod is the pod's ServiceAccount, which needs a grant.
	Pod Reader = iota
	// Node is the node, which may read what its pods' specs name.
	Node
	// Driver is the driver's own account.
	Driver
)

// Rules are the ways of reading that a cluster's drivers were given.
type Rules struct {
	// NodeAccess is whether they can read as their node.
	NodeAccess bool
	// Trusted are the namespaces whose own objects the driver's account reads.
	Trusted []string
}

// ReaderOf returns who reads ref for a pod in namespace. companion is whether a
// companion volume of that pod names the object. No pod reaches another
// namespace except with its own token.
func (r Rules) ReaderOf(namespace string, ref spec.Ref, companion bool) Reader {
	switch {
	case ref.Namespace != namespace:
		return Pod
	case Resource(ref.Kind) == "services":
		return Driver // Kubelet tells every pod of its namespace's Services too.
	case companion && r.NodeAccess:
		return Node
	case slices.Contains(r.Trusted, namespace):
		return Driver
	}
	return Pod
}

// Resource returns the name of a kind in URLs and RBAC rules.
func Resource(kind spec.Kind) string { return strings.ToLower(string(kind)) + "s" }
