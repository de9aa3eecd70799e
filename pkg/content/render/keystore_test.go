package render_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/test/pki"
)

// store writes a keystore source, in which @key is a key of the Secret "tls", and ?key an optional one.
func store(fields string) string {
	words := strings.Fields(fields)
	for i, word := range words {
		if key, ok := strings.CutPrefix(word, "@"); ok {
			words[i] = "{secretKeyRef: {name: tls, key: " + key + "}}"
		} else if key, ok := strings.CutPrefix(word, "?"); ok {
			words[i] = "{secretKeyRef: {name: tls, key: " + key + ", optional: true}}"
		}
	}
	return "- keystore: {path: s.p12, " + strings.Join(words, " ") + "}\n"
}

func tlsInputs() render.Inputs {
	root := pki.Root("root")
	leaf := root.Issue("leaf", pki.EC())
	return render.Inputs{Objects: objects{secret("tls"): data(
		"crt", leaf.CertPEM(), "key", leaf.KeyPEM(), "ca", root.CertPEM(), "other", root.KeyPEM(), "both", leaf.KeyPEM()+root.KeyPEM(),
		"pw", "hunter2", "echoed", "hunter2\n", "accent", "hunteré", "cut", "hunter\n"+root.CertPEM()[:100],
	)}}
}

func TestKeystores(t *testing.T) {
	in := tlsInputs()
	file := func(fields string) []byte {
		got := mustRender(t, sources(store(fields)), binding(), in)
		if len(got.Files) == 0 {
			return nil
		}
		return got.Files[0].Data
	}
	const whole = "cert: @crt , key: @key , password: @pw , alias: web, ca: [ ?gone , @ca ]"
	first := file(whole)
	_, leaf, chain, err := pkcs12.DecodeChain(first, "hunter2")
	require.NoError(t, err)
	assert.Equal(t, []string{"leaf", "root"}, []string{leaf.Subject.CommonName, chain[0].Subject.CommonName})
	assert.Equal(t, first, file(whole))

	for password, fields := range map[string]string{"": "ca: [ @ca , @crt ]", "changeit": "ca: [ @ca , @crt ], password: {value: changeit}"} {
		trusted, err := pkcs12.DecodeTrustStore(file(fields), password)
		require.NoError(t, err)
		assert.Len(t, trusted, 2)
	}
	for _, fields := range []string{"ca: [ ?gone ]", "ca: [ @ca ], password: ?gone", "cert: ?gone , key: @key , password: @pw"} {
		assert.Nil(t, file(fields), fields)
	}
}

func TestFaultsOfKeystores(t *testing.T) {
	checkFailures(t, tlsInputs(), map[string]failure{
		"another key": {store("cert: @crt , key: @other , password: @pw"), fault.Invalid,
			`sources[0].keystore.key (line 1): key "other" of Secret "ns/tls" is not the key of the certificate`},
		"no key":         {store("cert: @crt , key: @crt , password: @pw"), fault.Invalid, "has 0 private keys"},
		"two keys":       {store("cert: @crt , key: @both , password: @pw"), fault.Invalid, "has 2 private keys"},
		"no certificate": {store("cert: @key , key: @key , password: @pw"), fault.Invalid, `keystore.cert (line 1): key "key" of Secret "ns/tls" has no certificate`},
		"no PEM":         {store("ca: [ @pw ]"), fault.Invalid, "has no PEM block"},
		"damaged":        {store("ca: [ @ca , @cut ]"), fault.Invalid, `keystore.ca[1] (line 1): key "cut" of Secret "ns/tls" has a damaged PEM block at line 2`},
		"line break":     {store("ca: [ @ca ], password: @echoed"), fault.Invalid, "ends in a line break"},
		"not ASCII":      {store("ca: [ @ca ], password: @accent"), fault.Invalid, "printable ASCII"},
		"absent":         {store("cert: @gone , key: ?gone , password: @pw"), fault.Missing, `has no key "gone"`},
	})
	for text, want := range map[string]string{
		store("cert: @crt , password: @pw"):      `needs the field "key"`,
		store("cert: @crt , key: @key"):          `needs the field "password"`,
		store("password: @pw"):                   "needs cert and key for a keystore, or ca alone",
		store("ca: @ca"):                         "must be a list",
		store("ca: [ @ca ], password: hunter2"):  "must be a mapping with fields from: secretKeyRef",
		store("ca: [ @ca ], alias: é"):           "no valid alias",
		strings.Repeat(store("ca: [ @ca ]"), 33): "limit of 32 keystores",
	} {
		_, err := spec.Parse(sources(text))
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter")
	}
}

func TestATruststoreReservesWhatItAllocates(t *testing.T) {
	reserved := 0
	in := render.Inputs{Objects: objects{secret("tls"): data("ca", pki.Bundle(500))}, Reserve: func(n int) error {
		reserved += n
		return nil
	}}
	p := plan(t, sources(store("ca: [ @ca ], password: {value: changeit}")), binding())
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := p.Render(in)
	runtime.ReadMemStats(&after)
	require.NoError(t, err)
	assert.Less(t, int(after.TotalAlloc-before.TotalAlloc), reserved)
}
