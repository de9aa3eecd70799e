package fakeapi

import (
	"mime"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

const partialKind = "PartialObjectMetadata"

type codec struct {
	serializer.CodecFactory
	scheme *runtime.Scheme
}

func newCodec() codec {
	scheme := runtime.NewScheme()
	utilruntime.Must(corev1.AddToScheme(scheme))
	return codec{serializer.NewCodecFactory(scheme), scheme}
}

// empty returns a new object of a core kind.
func (c codec) empty(kind string) runtime.Object {
	gvk := corev1.SchemeGroupVersion.WithKind(kind)
	object, err := c.scheme.New(gvk)
	utilruntime.Must(err)
	object.GetObjectKind().SetGroupVersionKind(gvk)
	return object
}

// format is the encoding that a client asked for.
type format struct {
	runtime.SerializerInfo
	metadataOnly bool
}

func (c codec) negotiate(r *http.Request) format {
	for clause := range strings.SplitSeq(r.Header.Get("Accept"), ",") {
		mediaType, params, _ := mime.ParseMediaType(clause) // A bad clause matches nothing.
		if info, ok := runtime.SerializerInfoForMediaType(c.SupportedMediaTypes(), mediaType); ok {
			return format{info, params["as"] == partialKind && params["g"] == metav1.GroupName && params["v"] == "v1"}
		}
	}
	info, _ := runtime.SerializerInfoForMediaType(c.SupportedMediaTypes(), runtime.ContentTypeJSON)
	return format{SerializerInfo: info}
}

func (f format) encode(object runtime.Object) []byte {
	if named, ok := object.(Object); ok && f.metadataOnly {
		partial := meta.AsPartialObjectMetadata(named)
		partial.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind(partialKind))
		object = partial
	}
	data, err := runtime.Encode(f.Serializer, object)
	utilruntime.Must(err)
	return data
}
