// Package keystore reads PEM certificates and keys, and writes them as PKCS#12
// for Java. Equal inputs give equal bytes. Its errors show no part of an input,
// and read on from the input's name: "has no certificate".
package keystore

import (
	"cmp"
	"crypto"
	"crypto/sha3"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"software.sslmate.com/src/go-pkcs12"
)

const maxPasswordBytes = 1024

// ErrMismatch is a key that none of the certificates is for.
var ErrMismatch = errors.New("is not the key of the certificate; update both together")

// CheckPassword says why Java could not open a store with a password.
func CheckPassword(password string) error {
	switch {
	case strings.HasSuffix(password, "\n"):
		return errors.New("ends in a line break, which Java cannot take in a password; store it without one, as printf or echo -n does")
	case password == "" || len(password) > maxPasswordBytes || strings.ContainsFunc(password, func(r rune) bool { return r < ' ' || r > '~' }):
		return fmt.Errorf("is no password that Java takes; use 1 to %d printable ASCII characters", maxPasswordBytes)
	}
	return nil
}

// Keystore returns a store with one entry: the key, its certificate, and the others as its chain.
// Java calls the entry "1" if it has no alias.
func Keystore(key crypto.Signer, certificates []Certificate, alias, password string) ([]byte, error) {
	leaf := slices.IndexFunc(certificates, func(c Certificate) bool { return c.isFor(key) })
	if leaf < 0 {
		return nil, ErrMismatch
	}
	chain := distinct(slices.Concat(certificates[leaf:leaf+1], certificates))
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	store, err := encoder(der, chain, alias).Encode(key, chain[0], chain[1:], password)
	if err != nil || alias == "" {
		return store, err
	}
	return nameKey(store, alias, password)
}

// Truststore returns a store in which Java trusts every certificate. They are called
// alias, alias-2 and so on. Without a password it is neither encrypted nor signed.
func Truststore(certificates []Certificate, alias, password string) ([]byte, error) {
	trusted, alias := distinct(certificates), cmp.Or(alias, "ca")
	entries := make([]pkcs12.TrustStoreEntry, len(trusted))
	for i, c := range trusted {
		entries[i] = pkcs12.TrustStoreEntry{Cert: c, FriendlyName: fmt.Sprintf("%s-%d", alias, i+1)}
	}
	entries[0].FriendlyName = alias
	if password == "" {
		return pkcs12.Passwordless.EncodeTrustStoreEntries(entries, "")
	}
	return encoder(nil, trusted, alias).EncodeTrustStoreEntries(entries, password)
}

// distinct drops repeats. The encoder reads only a certificate's Raw.
func distinct(certificates []Certificate) (kept []*x509.Certificate) {
	seen := map[string]bool{}
	for _, c := range certificates {
		if !seen[string(c.der)] {
			seen[string(c.der)] = true
			kept = append(kept, &x509.Certificate{Raw: c.der})
		}
	}
	return kept
}

// encoder derives its salts and IVs from all that it encrypts, so they repeat only where
// the contents do. The password stays out, or a salt would be a quick test of guesses.
func encoder(key []byte, certificates []*x509.Certificate, alias string) *pkcs12.Encoder {
	random := sha3.NewCSHAKE256(nil, []byte("keymount keystore "+alias))
	_, _ = random.Write(key)
	for _, c := range certificates {
		_, _ = random.Write(c.Raw)
	}
	// Not Modern, which a later release of the library may move beyond Java 17.
	return pkcs12.Modern2023.WithRand(random)
}
