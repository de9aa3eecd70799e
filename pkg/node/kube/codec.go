//go:build linux

package kube

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
)

// A megabyte of tiny labels or arguments decodes to twenty. So only
// largeDecodes messages of largeMessage bytes or more are decoded at a time.
const (
	largeMessage = 32 << 10
	largeDecodes = 2
)

func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(corev1.SchemeGroupVersion,
		&corev1.Secret{}, &corev1.SecretList{}, &corev1.ConfigMap{}, &corev1.ConfigMapList{},
		&corev1.Service{}, &corev1.ServiceList{}, &corev1.Pod{}, &corev1.Event{}, &corev1.Node{})
	scheme.AddKnownTypes(metav1.SchemeGroupVersion, &metav1.PartialObjectMetadata{})
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	return scheme
}

// codecs gives the REST client decoders that bound their memory.
type codecs struct {
	runtime.NegotiatedSerializer
	turns chan struct{}
}

func newCodecs(scheme *runtime.Scheme) codecs {
	return codecs{serializer.NewCodecFactory(scheme).WithoutConversion(), make(chan struct{}, largeDecodes)}
}

func (c codecs) DecoderToVersion(decoder runtime.Decoder, version runtime.GroupVersioner) runtime.Decoder {
	return trimmingDecoder{c.NegotiatedSerializer.DecoderToVersion(decoder, version), c.turns}
}

type trimmingDecoder struct {
	next  runtime.Decoder
	turns chan struct{}
}

func (d trimmingDecoder) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if len(data) >= largeMessage {
		d.turns <- struct{}{}
		defer func() { <-d.turns }()
	}
	obj, kind, err := d.next.Decode(data, defaults, into)
	if err == nil && meta.IsListType(obj) {
		err = meta.EachListItem(obj, func(item runtime.Object) error {
			trim(item)
			return nil
		})
	}
	trim(obj)
	return obj, kind, err
}

// trim drops what no volume reads. An object's annotations alone can hold a
// second copy of its data.
func trim(obj runtime.Object) {
	switch o := obj.(type) {
	case *corev1.Pod:
		o.ManagedFields, o.Spec.Affinity, o.Spec.Tolerations, o.Status.Conditions = nil, nil, nil, nil
		for _, containers := range [][]corev1.Container{o.Spec.InitContainers, o.Spec.Containers} {
			for i := range containers {
				c := &containers[i]
				c.Command, c.Args, c.Lifecycle, c.LivenessProbe, c.ReadinessProbe, c.StartupProbe = nil, nil, nil, nil, nil, nil
			}
		}
	case metav1.Object:
		o.SetLabels(nil)
		o.SetAnnotations(nil)
		o.SetManagedFields(nil)
	}
}
