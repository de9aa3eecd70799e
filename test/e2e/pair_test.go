//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/keymount/keymount/test/pki"
)

// tlsSecret creates a Secret of the type kubernetes.io/tls, or replaces its keys. The certificate is its own authority.
func (s *scene) tlsSecret(name string, cert, key *pki.Identity) data {
	s.Helper()
	keys := data{"tls.crt": cert.CertPEM(), "tls.key": key.KeyPEM(), "ca.crt": cert.CertPEM()}
	put(s, admin.CoreV1().Secrets(s.namespace), &corev1.Secret{ObjectMeta: named(name), Type: corev1.SecretTypeTLS, StringData: keys})
	return keys
}

func TestCertificateWaitsForItsKeyAcrossARestart(t *testing.T) {
	needPolicy(t)
	s := alone(t)
	old, next := pki.Root("old"), pki.Root("next")
	before := s.tlsSecret("web", old, old)
	s.tlsSecret("app-tls", old, old)
	s.kubectl("apply", "--filename", admin.Path("deploy/examples/java-keystore.yaml"))
	p := s.start("app", anyVolume("tls", corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "web"}}),
		mount("tls", "tls.crt", "/etc/tls.crt"), func(p *corev1.Pod) { p.Labels = data{"keymount.dev/live": "true"} })
	java := s.ready("java-keystore")

	heldBack := func() {
		out, err := s.tryKeymount("", "wait", "secret/web", "--timeout", "1s")
		require.Error(t, err, out)
		assert.Equal(t, before, p.files("/tls"))
		assert.Equal(t, before["tls.crt"], p.exec("cat", "/etc/tls.crt"))
	}
	java.untouchedDuring([]string{"tls"}, func() {
		p.untouchedDuring([]string{"tls"}, func() {
			s.tlsSecret("web", next, old)
			p.event("VolumeStale", "tls.key is not the key of the first certificate in tls.crt")
			heldBack()
			require.NoError(t, admin.RestartDriver(t.Context()))
			s.keymount("", "wait", "secret/app-tls")
			heldBack()
		})
	})

	after := s.tlsSecret("web", next, next)
	s.keymount("", "wait", "secret/web")
	assert.Equal(t, after, p.files("/tls"))
	assert.Equal(t, after["tls.crt"], p.exec("cat", "/etc/tls.crt"))
}
