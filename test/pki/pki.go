// Package pki makes certificates and keys for tests and benchmarks.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"strings"
	"time"
)

// Identity is a key and its certificate.
type Identity struct {
	Key  crypto.Signer
	Cert *x509.Certificate
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// EC returns a new P-256 key.
func EC() crypto.Signer { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

// RSA returns a new key of 2048 bits.
func RSA() crypto.Signer { return must(rsa.GenerateKey(rand.Reader, 2048)) }

// Root returns a new self-signed authority.
func Root(name string) *Identity { return issue(nil, name, EC(), true) }

// Intermediate returns a new authority below this one.
func (i *Identity) Intermediate(name string) *Identity { return issue(i, name, EC(), true) }

// Issue certifies a key for clients and servers.
func (i *Identity) Issue(name string, key crypto.Signer) *Identity { return issue(i, name, key, false) }

func issue(issuer *Identity, name string, key crypto.Signer, isCA bool) *Identity {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		BasicConstraintsValid: true, IsCA: isCA, KeyUsage: x509.KeyUsageDigitalSignature,
	}
	if isCA {
		template.KeyUsage |= x509.KeyUsageCertSign
	}
	if issuer == nil {
		issuer = &Identity{key, template}
	}
	der := must(x509.CreateCertificate(rand.Reader, template, issuer.Cert, key.Public(), issuer.Key))
	return &Identity{key, must(x509.ParseCertificate(der))}
}

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// CertPEM returns the certificate.
func (i *Identity) CertPEM() string { return encode("CERTIFICATE", i.Cert.Raw) }

// KeyPEM returns the key in PKCS#8.
func (i *Identity) KeyPEM() string {
	return encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(i.Key)))
}

// TraditionalKeyPEM returns an RSA key in PKCS#1, and an EC key in SEC 1 after its parameters, as openssl ecparam writes it.
func (i *Identity) TraditionalKeyPEM() string {
	if key, ok := i.Key.(*rsa.PrivateKey); ok {
		return encode("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key))
	}
	const p256 = "\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07"
	return encode("EC PARAMETERS", []byte(p256)) + encode("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(i.Key.(*ecdsa.PrivateKey))))
}

// Bundle returns n new roots, each after a comment. Every two share a name.
func Bundle(n int) string {
	var text strings.Builder
	for i := range n {
		name := fmt.Sprint("Root ", i/2)
		fmt.Fprintf(&text, "# %s, Zürich\n%s\n", name, Root(name).CertPEM())
	}
	return text.String()
}

// Windows returns a text as Notepad saves it.
func Windows(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
