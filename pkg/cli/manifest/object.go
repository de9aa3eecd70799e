package manifest

import (
	"errors"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keymount/keymount/pkg/content/render"
)

// Object is a Secret, a ConfigMap or a Service.
type Object struct{ *Resource }

// Encrypted reports whether SOPS has replaced the values.
func (o *Object) Encrypted() bool { return Lookup(o.Node, "sops") != nil }

// Data returns the keys as the API server would store them: stringData over
// data, or data with binaryData. The map is not nil unless there is an error.
func (o *Object) Data() (map[string][]byte, error) {
	if o.Kind == "Service" {
		return o.serviceData()
	}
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
		secret := decode[corev1.Secret](&d, o.Node, "a Secret")
		d.only(o.Node, "a Secret", "apiVersion", "kind", "metadata", "immutable", "data", "stringData", "type")
		binary, plain = secret.Data, secret.StringData
	} else {
		configMap := decode[corev1.ConfigMap](&d, o.Node, "a ConfigMap")
		d.only(o.Node, "a ConfigMap", "apiVersion", "kind", "metadata", "immutable", "data", "binaryData")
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

// serviceData gives a Service that has no address yet one that is reserved for examples.
func (o *Object) serviceData() (map[string][]byte, error) {
	d := decoder{resource: o.Resource}
	service := decode[corev1.Service](&d, o.Node, "a Service")
	if err := errors.Join(d.faults...); err != nil {
		return nil, err
	}
	if service.Spec.ClusterIP == "" && service.Spec.Type != corev1.ServiceTypeExternalName {
		service.Spec.ClusterIP = "192.0.2.1"
	}
	return render.ServiceData(&service), nil
}
