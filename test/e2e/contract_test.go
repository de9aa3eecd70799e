//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/keymount/keymount/test/cluster"
	"github.com/keymount/keymount/test/contract"
)

// podToken returns a token of a ServiceAccount that is bound to a pod, and so to its node.
func (s *scene) podToken(namespace, serviceAccount, pod string) string {
	s.Helper()
	token, err := admin.Kubectl(s.Context(), "--namespace", namespace, "create", "token", serviceAccount, "--bound-object-kind=Pod", "--bound-object-name="+pod)
	require.NoError(s, err)
	return strings.TrimSpace(token)
}

func (d driverPod) config() *rest.Config {
	config := rest.AnonymousClientConfig(admin.Config)
	config.BearerToken = d.podToken(cluster.DriverNamespace, "keymount", d.Name)
	return config
}

func TestRealAPIServerKeepsTheContract(t *testing.T) {
	s := parallel(t)
	p := s.start("app")
	contract.Run(t, contract.Server{
		Driver: s.driver().config(), Namespace: s.namespace, Pod: p.name, Node: cluster.NodeName, Token: s.podToken(s.namespace, account, p.name),
		Set: func(name, value string) string {
			s.secret(name, data{"k": value})
			secret, err := admin.CoreV1().Secrets(s.namespace).Get(t.Context(), name, metav1.GetOptions{})
			require.NoError(t, err)
			return secret.ResourceVersion
		},
		Delete:    func(name string) { s.kubectl("delete", "secret", name) },
		Grant:     func() { s.grant("db") },
		Revoke:    func() { s.revoke() },
		DeletePod: p.remove,
	})
}
