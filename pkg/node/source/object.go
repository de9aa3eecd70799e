//go:build linux

package source

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/keymount/keymount/pkg/content/render"
)

// Object is one version of a Secret or ConfigMap. It is immutable, so pointers
// can be compared. The zero value is an object that does not exist.
type Object struct {
	Data    map[string][]byte
	Version string
	// TLS is whether it is a Secret of the type kubernetes.io/tls.
	TLS bool
	uid types.UID
}

// Same reports whether two copies are of one version of an object.
func (o *Object) Same(other *Object) bool { return o.Version == other.Version && o.uid == other.uid }

func (o *Object) exists() bool { return o != nil && o.Version != "" }

// keyBytes is about what a map entry costs beyond its key and value.
const keyBytes = 96

func (o *Object) size() int64 {
	var total int64
	for key, value := range o.Data {
		total += int64(len(key)+len(value)) + keyBytes
	}
	return total
}

func newObject(obj any) (*Object, error) {
	var (
		meta *metav1.ObjectMeta
		data map[string][]byte
		text map[string]string
		tls  bool
	)
	switch o := obj.(type) {
	case *corev1.Secret:
		meta, data, tls = &o.ObjectMeta, o.Data, o.Type == corev1.SecretTypeTLS
	case *corev1.ConfigMap:
		meta, data, text = &o.ObjectMeta, o.BinaryData, o.Data
	case *corev1.Service:
		meta, data = &o.ObjectMeta, render.ServiceData(o)
	case *metav1.PartialObjectMetadata:
		return &Object{Version: o.ResourceVersion, uid: o.UID}, nil
	default:
		return nil, fmt.Errorf("the API server sent a %T", obj)
	}
	if data == nil {
		data = make(map[string][]byte, len(text))
	}
	for key, value := range text {
		data[key] = []byte(value)
	}
	return &Object{Data: data, Version: meta.ResourceVersion, TLS: tls, uid: meta.UID}, nil
}

// older reports whether version a is known to precede b.
func older(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order < 0
}
