package manifest

import (
	"cmp"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Resource is one Kubernetes object in a file.
type Resource struct {
	Group, Kind string
	// Name is the generateName of an object that has no name.
	Name string
	// Generated says that the API server will complete Name.
	Generated bool
	// Namespace is never empty.
	Namespace string
	// NamespaceGuessed says that neither the object nor Options named a namespace.
	NamespaceGuessed bool

	File *File
	Node *yaml.Node
}

func newResource(file *File, n *yaml.Node, kind, namespace string) *Resource {
	r := &Resource{Kind: kind, File: file, Node: n}
	if group, _, ok := strings.Cut(text(Lookup(n, "apiVersion")), "/"); ok {
		r.Group = group
	}
	// Names go by their spelling here. Decoding refuses those that are not strings.
	spelling := func(field string) string {
		if value := Lookup(n, "metadata", field); Scalar(value) != nil {
			return value.Value
		}
		return ""
	}
	if r.Name = spelling("name"); r.Name == "" {
		r.Name, r.Generated = spelling("generateName"), true
	}
	namespace = cmp.Or(spelling("namespace"), namespace)
	r.Namespace, r.NamespaceGuessed = cmp.Or(namespace, "default"), namespace == ""
	return r
}

// String gives: Deployment "ns/name".
func (r *Resource) String() string { return fmt.Sprintf("%s %q", r.Kind, r.Namespace+"/"+r.Name) }

// Annotation returns one of the object's own annotations, as it is spelt.
func (r *Resource) Annotation(name string) string {
	if value := Lookup(r.Node, "metadata", "annotations", name); Scalar(value) != nil {
		return value.Value
	}
	return ""
}

// Position is where the object starts.
func (r *Resource) Position() Position { return r.File.At(r.Node) }
