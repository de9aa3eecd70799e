// Package spec turns a volume's attributes into a checked description of its
// sources. It fails closed, and does no I/O.
package spec

import (
	"fmt"

	"github.com/keymount/keymount/pkg/content/template"
)

// DriverName is the default name of the CSI driver.
const DriverName = "csi.keymount.dev"

// The limits of one volume.
const (
	MaxAttributeBytes = 256 << 10
	MaxObjects        = 64
	MaxFiles          = 10_000
	MaxBytes          = 16 << 20
	MaxDepth          = 32
	// MaxNameBytes is the kernel's limit for one path element.
	MaxNameBytes = 255
	// MaxPathBytes leaves room for the volume's own location within the kernel's 4096.
	MaxPathBytes = 3584
	// MaxBuiltInObjects takes the place of MaxObjects where built-in volumes add theirs.
	MaxBuiltInObjects = 1024
)

// Kind is the kind of an object that holds keys and values.
type Kind string

// The kinds of object.
const (
	Secret    Kind = "Secret"
	ConfigMap Kind = "ConfigMap"
	// Service is always in the pod's own namespace.
	Service Kind = "Service"
	// NodePublishSecret is the data that kubelet passes. It has no name, so it is never in a Ref.
	NodePublishSecret Kind = "nodePublishSecret"
)

// Ref identifies an object in the API server.
type Ref struct {
	Kind            Kind
	Namespace, Name string
}

func (r Ref) String() string { return fmt.Sprintf("%s %q", r.Kind, r.Namespace+"/"+r.Name) }

// Spec is a checked volume. It is immutable, so volumes may share it.
type Spec struct {
	// Plain is layout: plain.
	Plain bool
	// Frozen is refresh: "false".
	Frozen bool
	// ClearOnLoss is onSourceLoss: clear.
	ClearOnLoss bool

	// Defaults holds defaultMode, defaultUser and defaultGroup.
	Defaults Perm
	DirMode  uint32
	Sources  []Source

	// Objects lists every reference in Sources to an object in the API server, repeats
	// included. It lacks the objects of Volumes, which only the pod's spec tells.
	Objects []*Object
	// Volumes lists the built-in volumes that Sources name.
	Volumes []string
	// Paths holds the items' paths and the sources' directories.
	Paths Paths
	// Expansions lists every name and key in Sources that holds a Variable.
	Expansions []Expansion
	// PodValues lists every fieldRef and resourceFieldRef in Sources.
	PodValues             []Value
	UsesNodePublishSecret bool
}

// Perm is a mode and an owner. A nil field was not named.
type Perm struct {
	Mode        *uint32
	User, Group *int
}

// Source is one entry of sources, or the shorthand.
type Source struct {
	Place Place
	// Override lets the source replace the files of earlier ones.
	Override bool
	// Object is set for a secret, configMap, nodePublishSecret or service.
	Object *Object
	// Volume is set for a built-in volume of the same pod, whose files the source gives.
	Volume string
	// Directory is where the files of Object or Volume go. It is empty for the volume's root.
	Directory string
	// Items is empty if every key of Object becomes a file.
	Items []Item
}

// Item is a file whose path is known in advance. Its content is Composed or Keystore, if set, or else Value.
type Item struct {
	Place Place
	// Path is clean, and includes the source's directory.
	Path     string
	Perm     Perm
	Value    Value
	Composed *Composed
	Keystore *Keystore
	// Check is empty if any content will do.
	Check Check
}

// Check is a language in which an item's content must parse.
type Check string

// The checks, as users spell them.
const (
	CheckJSON Check = "json"
	CheckYAML Check = "yaml"
	CheckPEM  Check = "pem"
)

// Object is a reference to a Secret, a ConfigMap, a Service or the nodePublishSecret.
type Object struct {
	Place Place
	Kind  Kind
	Name  Pattern
	// Namespace is empty for the pod's own.
	Namespace string
	Optional  bool
	// Keys are those that the reference selects. With none, it takes every key.
	Keys []*Key
}

// Value says where some bytes come from: Key, Field, Resource or, if none is set, Literal.
type Value struct {
	Key      *Key
	Field    *PodField
	Resource *Resource
	Literal  []byte
}

// Key is one key of an object.
type Key struct {
	Place  Place
	Object *Object
	Name   Pattern
	// Optional lets the key be absent. Whether the object may be is the object's affair.
	Optional bool
}

// Composed is a file made from variables by exactly one of Template, TemplateFrom and Format.
type Composed struct {
	Template     *template.Template
	TemplateFrom *Key
	// Options says how to parse the text of TemplateFrom.
	Options template.Options
	Format  template.Format
	Env     []EnvVar
	EnvFrom []EnvFrom
}

// EnvVar is one variable of a composed file.
type EnvVar struct {
	Place Place
	Name  string
	Value Value
}

// EnvFrom makes a variable of every key of an object, or gives the link variables of a Service.
type EnvFrom struct {
	Prefix string
	// Upper is names: upper. It applies to the keys, not to Prefix.
	Upper  bool
	Object *Object
}
