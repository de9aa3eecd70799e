package keystore

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
)

// The parts of RFC 7292 that lie on the way to a key's attributes.
type (
	pfx struct {
		Version  int
		AuthSafe data
		MAC      struct {
			Digest struct {
				Algorithm pkix.AlgorithmIdentifier
				Value     []byte
			}
			Salt       []byte
			Iterations int
		}
	}
	data struct {
		Type    asn1.ObjectIdentifier
		Content []byte `asn1:"explicit,tag:0"`
	}
	// authenticatedSafe is as the library lays it out.
	authenticatedSafe struct {
		Certificates asn1.RawValue
		Keys         data
	}
	safeBag struct {
		Type       asn1.ObjectIdentifier
		Value      asn1.RawValue
		Attributes []attribute `asn1:"set"`
	}
	attribute struct {
		Type   asn1.ObjectIdentifier
		Values []asn1.RawValue `asn1:"set"`
	}
)

// nameKey gives a keystore's key a friendly name, which the library can do only for a
// trusted certificate. Attributes are not encrypted, so only the MAC must be made again.
func nameKey(store []byte, alias, password string) ([]byte, error) {
	var (
		file pfx
		safe authenticatedSafe
		keys struct{ Only safeBag }
		errs []error
	)
	decode := func(der []byte, into any) {
		_, err := asn1.Unmarshal(der, into)
		errs = append(errs, err)
	}
	encode := func(from any) []byte {
		der, err := asn1.Marshal(from)
		errs = append(errs, err)
		return der
	}
	decode(store, &file)
	decode(file.AuthSafe.Content, &safe)
	decode(safe.Keys.Content, &keys)

	friendlyName := asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 20}
	keys.Only.Attributes = append(keys.Only.Attributes, attribute{friendlyName, []asn1.RawValue{{Tag: asn1.TagBMPString, Bytes: bmp(alias)}}})
	safe.Keys.Content = encode(keys)
	file.AuthSafe.Content = encode(safe)

	mac := hmac.New(sha256.New, macKey(password, file.MAC.Salt, file.MAC.Iterations))
	mac.Write(file.AuthSafe.Content)
	file.MAC.Digest.Value = mac.Sum(nil)
	store = encode(file)
	return store, errors.Join(errs...)
}

// macKey is the derivation of RFC 7292, appendix B.2, for a key of one digest.
func macKey(password string, salt []byte, iterations int) []byte {
	const purposeMAC = 3
	var input []byte
	for _, part := range [][]byte{{purposeMAC}, salt, bmp(password + "\x00")} {
		size := (len(part) + sha256.BlockSize - 1) / sha256.BlockSize * sha256.BlockSize
		input = append(input, bytes.Repeat(part, sha256.BlockSize)[:size]...)
	}
	key := sha256.Sum256(input)
	for range iterations - 1 {
		key = sha256.Sum256(key[:])
	}
	return key[:]
}

// bmp writes ASCII text in two bytes a character.
func bmp(text string) (wide []byte) {
	for _, c := range []byte(text) {
		wide = append(wide, 0, c)
	}
	return wide
}
