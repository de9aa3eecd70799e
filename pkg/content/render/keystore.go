package render

import (
	"errors"
	"fmt"
	"slices"

	"github.com/keymount/keymount/pkg/content/keystore"
	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/fault"
)

// bytesPerPEMByte is about what reading PEM allocates, and encoding it again as PKCS#12.
const bytesPerPEMByte = 24

// keystore makes a PKCS#12 file. It is absent if an optional certificate, key or password is, or if every CA is.
func (r *renderer) keystore(item *spec.Item) ([]byte, presence) {
	k, before := item.Keystore, r.faults.Len()
	values, found := map[*spec.Input][]byte{}, present
	for _, in := range slices.Concat([]*spec.Input{k.Cert, k.Key, k.Password}, k.CA) {
		if in == nil {
			continue
		}
		data, outcome := r.value(in.Value)
		switch {
		case outcome == present && r.countWork(in.Place, len(data)) && r.reserve(in.Place, len(data)*bytesPerPEMByte):
			values[in] = data
		case outcome != absent:
			found = failed
		case found == present && (in == k.Cert || in == k.Key || in == k.Password):
			found = absent
		}
	}
	if found != present {
		return nil, found
	}

	var certificates []keystore.Certificate
	for _, in := range slices.Concat([]*spec.Input{k.Cert}, k.CA) {
		if text, ok := values[in]; ok {
			more, err := keystore.ParseCertificates(text)
			r.refuseInput(in, err)
			certificates = append(certificates, more...)
		}
	}
	password := string(values[k.Password])
	if k.Password != nil {
		r.refuseInput(k.Password, keystore.CheckPassword(password))
	}
	encode := func() ([]byte, error) { return keystore.Truststore(certificates, k.Alias, password) }
	if k.Key != nil {
		key, err := keystore.ParseKey(values[k.Key])
		r.refuseInput(k.Key, err)
		encode = func() ([]byte, error) { return keystore.Keystore(key, certificates, k.Alias, password) }
	}
	switch {
	case r.faults.Len() > before:
		return nil, failed
	case len(certificates) == 0:
		return nil, absent
	}

	store, err := encode()
	if errors.Is(err, keystore.ErrMismatch) {
		r.refuseInput(k.Key, err)
	} else if err != nil {
		r.faults.Addf(item.Place, fault.Invalid, "the keystore %q cannot be encoded: %w", item.Path, err)
	}
	if err != nil {
		return nil, failed
	}
	return store, present
}

func (r *renderer) refuseInput(in *spec.Input, err error) {
	if err != nil {
		r.faults.Addf(in.Place, fault.Invalid, "%s %w", r.describeValue(in.Value), err)
	}
}

func (r *renderer) describeValue(v spec.Value) string {
	if v.Key == nil {
		return "the value"
	}
	return fmt.Sprintf("key %q of %s", r.expand(v.Key.Name), r.describe(v.Key.Object))
}
