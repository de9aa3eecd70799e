package cli_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/keymount/keymount/test/pki"
)

func TestRenderWritesAKeystore(t *testing.T) {
	own, other := pki.Root("own"), pki.Root("other")
	withKey := func(key *pki.Identity) string {
		return read(t, examples+"java-keystore.yaml") + fmt.Sprintf(
			"---\n{kind: Secret, metadata: {name: app-tls}, stringData: {tls.crt: %q, ca.crt: %[1]q, tls.key: %q}}", own.CertPEM(), key.KeyPEM())
	}
	_, leaf, err := pkcs12.Decode([]byte(rendered(t, withKey(own))["keystore.p12"]), "example-password")
	require.NoError(t, err)
	assert.Equal(t, own.Cert, leaf)

	r := run(t, withKey(other), "render -f -")
	assert.Equal(t, 1, r.code)
	assert.Contains(t, r.stderr, `sources[0].keystore.key: key "tls.key" of Secret "default/app-tls" is not the key of the certificate`)
}
