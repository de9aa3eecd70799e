package keystore

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"time"
)

// maxKeyBytes has room for RSA with 16,384 bits. Checking a key takes time that grows with the cube of its size.
const maxKeyBytes = 10 << 10

// errUnreadable is a key that may be good, though Go cannot tell.
var errUnreadable = errors.New("is encrypted or of an unknown kind; give an unencrypted RSA, EC or Ed25519 key in PKCS#1, SEC 1 or PKCS#8")

type block struct {
	*pem.Block
	line int
}

// readPEM returns the blocks of a text, and passes over what stands between them.
// pem.Decode alone would also pass over a damaged block.
func readPEM(text []byte) ([]block, error) {
	var blocks []block
	var open []byte
	number, first := 0, 0
	for line := range bytes.Lines(text) {
		number++
		// Joining files leaves a byte order mark before any of them.
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
		begins, ends := bytes.HasPrefix(line, []byte("-----BEGIN")), bytes.HasPrefix(line, []byte("-----END"))
		if len(open) == 0 && !begins && !ends {
			continue
		}
		if len(open) == 0 {
			first = number
		} else if begins {
			break
		}
		if open = append(append(open, line...), '\n'); ends {
			decoded, _ := pem.Decode(open)
			if decoded == nil {
				break
			}
			blocks, open = append(blocks, block{decoded, first}), open[:0]
		}
	}
	switch {
	case len(open) > 0:
		return nil, fmt.Errorf("has a damaged PEM block at line %d; give it whole, with BEGIN and END on lines of their own", first)
	case len(blocks) == 0:
		return nil, errors.New(`has no PEM block; give text with "-----BEGIN" lines, not DER or base64 alone`)
	}
	return blocks, nil
}

// CheckPEM says why a text is not PEM, or why a certificate in it does not parse.
func CheckPEM(text []byte) error {
	blocks, err := readPEM(text)
	if err == nil {
		_, err = certificatesIn(blocks)
	}
	return err
}

// Certificate is an X.509 certificate.
type Certificate struct {
	der, publicKey []byte
}

// outline is as much of a certificate as is checked. x509.ParseCertificate refuses
// some that Java and OpenSSL take and real bundles hold, as with a negative serial number.
type outline struct {
	Signed struct {
		Version   int `asn1:"optional,explicit,default:0,tag:0"`
		Serial    asn1.RawValue
		Algorithm pkix.AlgorithmIdentifier
		Issuer    asn1.RawValue
		Validity  struct{ From, Until time.Time }
		Subject   asn1.RawValue
		PublicKey asn1.RawValue
	}
	Algorithm pkix.AlgorithmIdentifier
	Signature asn1.BitString
}

// ParseCertificates returns the certificates of a PEM text, of which there is at least one.
func ParseCertificates(text []byte) ([]Certificate, error) {
	blocks, err := readPEM(text)
	if err != nil {
		return nil, err
	}
	for _, b := range blocks {
		// Its trust settings may forbid what a truststore would allow.
		if b.Type == "TRUSTED CERTIFICATE" {
			return nil, fmt.Errorf("has a TRUSTED CERTIFICATE at line %d; convert it with openssl x509 -clrtrust -clrreject", b.line)
		}
	}
	certificates, err := certificatesIn(blocks)
	if err == nil && len(certificates) == 0 {
		err = errors.New(`has no certificate; give PEM with "-----BEGIN CERTIFICATE-----"`)
	}
	return certificates, err
}

func certificatesIn(blocks []block) (certificates []Certificate, _ error) {
	for _, b := range blocks {
		if b.Type != "CERTIFICATE" && b.Type != "X509 CERTIFICATE" {
			continue
		}
		var c outline
		if rest, err := asn1.Unmarshal(b.Bytes, &c); err != nil || len(rest) > 0 {
			return nil, fmt.Errorf("has a damaged certificate at line %d; copy it again from its issuer", b.line)
		}
		certificates = append(certificates, Certificate{b.Bytes, c.Signed.PublicKey.FullBytes})
	}
	return certificates, nil
}

// ParseKey returns the one private key of a PEM text.
func ParseKey(text []byte) (crypto.Signer, error) {
	blocks, err := readPEM(text)
	if err != nil {
		return nil, err
	}
	var found []block
	for _, b := range blocks {
		if strings.HasSuffix(b.Type, "PRIVATE KEY") {
			found = append(found, b)
		}
	}
	if len(found) != 1 {
		return nil, fmt.Errorf("has %d private keys; give PEM with exactly one", len(found))
	}
	b := found[0]
	var key any
	if len(b.Bytes) <= maxKeyBytes {
		// People mislabel keys, and crypto/tls tries each encoding too.
		if key, err = x509.ParsePKCS8PrivateKey(b.Bytes); err != nil {
			if key, err = x509.ParsePKCS1PrivateKey(b.Bytes); err != nil {
				key, err = x509.ParseECPrivateKey(b.Bytes)
			}
		}
	}
	if signer, ok := key.(crypto.Signer); ok && err == nil {
		return signer, nil
	}
	if _, err := asn1.Unmarshal(b.Bytes, &asn1.RawValue{}); err != nil && len(b.Headers) == 0 {
		return nil, fmt.Errorf("has a damaged private key at line %d; copy it again", b.line)
	}
	return nil, fmt.Errorf("has a private key at line %d that %w", b.line, errUnreadable)
}

// isFor reports whether the certificate holds the public half of a key.
func (c Certificate) isFor(key crypto.Signer) bool {
	public, err := x509.ParsePKIXPublicKey(c.publicKey)
	own, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	return err == nil && ok && own.Equal(public)
}

// Mismatched reports whether a server would refuse a certificate chain and key, as one is
// absent or damaged or they are no pair. A key that is encrypted or of an unknown kind may be right.
func Mismatched(chainPEM, keyPEM []byte) bool {
	chain, err := ParseCertificates(chainPEM)
	if err != nil {
		return true
	}
	key, err := ParseKey(keyPEM)
	if err != nil {
		return !errors.Is(err, errUnreadable)
	}
	return !chain[0].isFor(key)
}
