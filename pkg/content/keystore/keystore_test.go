package keystore_test

import (
	"bytes"
	"crypto"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/keymount/keymount/pkg/content/keystore"
	"github.com/keymount/keymount/test/pki"
)

func encode(t *testing.T, chain, key, alias, password string) []byte {
	t.Helper()
	certificates, err := keystore.ParseCertificates([]byte(chain))
	require.NoError(t, err)
	signer, err := keystore.ParseKey([]byte(key))
	require.NoError(t, err)
	store, err := keystore.Keystore(signer, certificates, alias, password)
	require.NoError(t, err)
	return store
}

func TestKeystoreReadsBack(t *testing.T) {
	root := pki.Root("root")
	issuer := root.Intermediate("issuer")
	for _, key := range []crypto.Signer{pki.RSA(), pki.EC(), ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))} {
		leaf := issuer.Issue("leaf", key)
		// The lengths lie around those at which the MAC's derivation needs another block.
		for _, length := range []int{1, 30, 31, 32, 63, 64, 1024} {
			password := strings.Repeat("p", length)
			for _, alias := range []string{"", "My Key"} {
				store := encode(t, issuer.CertPEM()+leaf.CertPEM()+root.CertPEM()+issuer.CertPEM(), leaf.KeyPEM(), alias, password)
				gotKey, gotLeaf, chain, err := pkcs12.DecodeChain(store, password)
				require.NoError(t, err)
				assert.True(t, key.(interface{ Equal(crypto.PrivateKey) bool }).Equal(gotKey))
				assert.Equal(t, []*x509.Certificate{leaf.Cert, issuer.Cert, root.Cert}, append([]*x509.Certificate{gotLeaf}, chain...))
				assert.Equal(t, alias != "", bytes.Contains(store, []byte("\x00M\x00y\x00 \x00K\x00e\x00y")))
			}
		}
	}
}

func TestTheWayOfSavingChangesNothing(t *testing.T) {
	root := pki.Root("root")
	for _, key := range []crypto.Signer{pki.RSA(), pki.EC()} {
		leaf := root.Issue("leaf", key)
		want := encode(t, leaf.CertPEM()+root.CertPEM(), leaf.KeyPEM(), "a", "secret")
		for name, save := range map[string]func(string) string{
			"as it is": func(s string) string { return s },
			"Windows":  pki.Windows,
			"comments": func(s string) string {
				return "Bag Attributes\n    friendlyName: é\n# -----BEGIN CERTIFICATE-----\n\n" + s + "\n# end\n"
			},
			"indented":       func(s string) string { return "  " + strings.ReplaceAll(s, "\n", " \n\t") + "\n" },
			"Latin-1 remark": func(s string) string { return "Z\xfcrich\n" + s },
		} {
			chain, key := save(leaf.CertPEM())+save(root.CertPEM()), save(leaf.TraditionalKeyPEM())
			assert.Equal(t, want, encode(t, strings.TrimSpace(chain), strings.TrimSpace(key), "a", "secret"), name)
			assert.Equal(t, want, encode(t, key+chain, chain+key, "a", "secret"), name+", in one file")
		}
	}
}

func TestTruststoreHoldsEachCertificateOnce(t *testing.T) {
	bundle := pki.Bundle(150)
	certificates, err := keystore.ParseCertificates([]byte(bundle + bundle))
	require.NoError(t, err)
	for _, password := range []string{"", "changeit"} {
		store, err := keystore.Truststore(certificates, "", password)
		require.NoError(t, err)
		trusted, err := pkcs12.DecodeTrustStore(store, password)
		require.NoError(t, err)
		assert.Len(t, trusted, 150)
		again, _ := keystore.Truststore(certificates, "", password)
		assert.Equal(t, store, again)
	}
}

func TestANegativeSerialNumberIsTaken(t *testing.T) {
	cert := pki.Root("old").Cert
	serial := cert.SerialNumber.Bytes()
	der := bytes.Clone(cert.Raw)
	at := bytes.Index(der, serial)
	if serial[0] >= 0x80 {
		at-- // The zero that keeps it positive.
	}
	der[at] = 0x80
	_, err := x509.ParseCertificate(der)
	require.ErrorContains(t, err, "negative serial")
	assert.NoError(t, keystore.CheckPEM(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
}

func TestDamageIsNeverPassedOver(t *testing.T) {
	good := pki.Root("good").CertPEM()
	lines := strings.SplitAfter(pki.Root("damaged").CertPEM(), "\n")
	for name, damaged := range map[string]string{
		"no end":       strings.Join(lines[:3], ""),
		"no beginning": strings.Join(lines[1:], ""),
		"a lost line":  strings.Join(lines[:2], "") + strings.Join(lines[3:], ""),
		"no base64":    lines[0] + "*\n" + strings.Join(lines[1:], ""),
		"one line":     strings.ReplaceAll(strings.Join(lines, ""), "\n", `\n`) + "\n",
		"run together": strings.TrimSpace(good) + strings.Join(lines, ""),
	} {
		for _, text := range []string{good + damaged, damaged + good} {
			_, err := keystore.ParseCertificates([]byte(text))
			assert.ErrorContains(t, err, "has a damaged", name)
			assert.Equal(t, err, keystore.CheckPEM([]byte(text)), name)
		}
	}
}

func TestMismatched(t *testing.T) {
	root := pki.Root("root")
	a, b := root.Issue("a", pki.EC()), root.Issue("b", pki.RSA())
	encrypted := string(pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: []byte{0x30, 0}}))
	for i, c := range []struct {
		chain, key string
		want       bool
	}{
		{a.CertPEM() + root.CertPEM(), a.TraditionalKeyPEM(), false},
		{b.CertPEM(), b.KeyPEM(), false},
		{a.CertPEM(), encrypted, false},
		{a.CertPEM(), b.KeyPEM(), true},
		{a.CertPEM(), root.KeyPEM(), true},
		{root.CertPEM() + a.CertPEM(), a.KeyPEM(), true},
		{a.CertPEM(), a.KeyPEM()[:100], true},
		{a.CertPEM(), "", true},
		{"", a.KeyPEM(), true},
	} {
		assert.Equal(t, c.want, keystore.Mismatched([]byte(c.chain), []byte(c.key)), i)
	}
}

func FuzzPEM(f *testing.F) {
	root := pki.Root("root")
	f.Add([]byte(pki.Windows(root.CertPEM() + root.TraditionalKeyPEM())))
	f.Add([]byte(root.KeyPEM() + "# comment\n" + root.CertPEM()))
	f.Fuzz(func(t *testing.T, text []byte) {
		certificates, err := keystore.ParseCertificates(text)
		if err != nil {
			require.True(t, keystore.Mismatched(text, text))
			return
		}
		require.NoError(t, keystore.CheckPEM(text))
		_, err = keystore.Truststore(certificates, "", "")
		require.NoError(t, err)
		if key, err := keystore.ParseKey(text); err == nil && !keystore.Mismatched(text, text) {
			_, err = keystore.Keystore(key, certificates, "alias", "password")
			require.NoError(t, err)
		}
	})
}
