package manifest

import (
	"errors"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Object is a Secret or a ConfigMap.
type Object struct{ *Resource }

// Encrypted reports whether SOPS has replaced the values.
func (o *Object) Encrypted() bool { return Lookup(o.Node, "sops") != nil }

// Data returns the keys as the API server would store them: stringData over
// data, or data with binaryData. The map is not nil unless there is an error.
func (o *Object) Data() (map[string][]byte, error) {
	d := decoder{resource: o.Resource}
	for _, field := range []string{"data", "stringData", "binaryData"} {
		for e := range Entries(Lookup(o.Node, field)) {
			if len(validation.IsConfigMapKey(e.Name)) > 0 {
				d.fail(e.Key, `a key may hold only letters, digits, "-", "_" and ".", and may not start with ".."`)
			}
		}
	}
	// No other fault may name such a key: it can be a value that lost its indentation.
	if err := errors.Join(d.faults...); err != nil {
		return nil, err
	}

	var binary map[string][]byte
	var plain map[string]string
	if o.Kind == "Secret" {
		var secret corev1.Secret
		d.into(o.Node, "a Secret", &secret)
		binary, plain = secret.Data, secret.StringData
	} else {
		var configMap corev1.ConfigMap
		d.into(o.Node, "a ConfigMap", &configMap)
		binary, plain = configMap.BinaryData, configMap.Data
	}

	data := make(map[string][]byte, len(binary)+len(plain))
	maps.Copy(data, binary)
	for key, value := range plain {
		data[key] = []byte(value)
	}
	for e := range Entries(Lookup(o.Node, "binaryData")) {
		if _, both := plain[e.Name]; both {
			d.fail(e.Key, "the key %q is in both data and binaryData", e.Name)
		}
	}
	size := 0
	for _, value := range data {
		size += len(value)
	}
	if size > corev1.MaxSecretSize {
		d.fail(o.Node, "its values take %d bytes, and the API server accepts %d", size, corev1.MaxSecretSize)
	}
	if err := errors.Join(d.faults...); err != nil {
		return nil, err
	}
	return data, nil
}
