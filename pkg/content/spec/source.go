package spec

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"
)

// source reads one entry of sources.
func (v value) source() Source {
	kinds := []string{"secret", "configMap", "downwardAPI", "nodePublishSecret", "volume", "service", "file", "keystore"}
	if v.refuseKubeletOnly() {
		return Source{}
	}
	entry := v.mapping(append(kinds, "override")...)
	kind, body := entry.choose(kinds...)
	source := Source{Place: body.at}

	var m mapping
	switch kind {
	case "secret":
		m = body.keySource(Secret, &source)
	case "configMap":
		m = body.keySource(ConfigMap, &source)
	case "nodePublishSecret":
		m = body.keySource(NodePublishSecret, &source)
	case "volume":
		m = body.mapping("name", "directory", "override")
		source.Volume, source.Directory = m.need("name").volumeName(), m.get("directory").path("")
	case "service":
		source.Object, m = body.object(Service, "directory", "override")
		source.Directory = m.get("directory").path("")
	case "downwardAPI":
		m = body.mapping("items", "override")
		for _, item := range m.need("items").list() {
			source.Items = append(source.Items, item.podItem())
		}
	case "file":
		body.private = true
		m = body.mapping("path", "mode", "user", "group", "override", "check",
			"template", "templateFrom", "format", "syntax", "delimiters", "env", "envFrom")
		source.Items = []Item{m.composedItem()}
	case "keystore":
		body.private = true
		m = body.mapping("path", "mode", "user", "group", "override", "cert", "key", "ca", "password", "alias")
		source.Items = []Item{m.keystoreItem()}
	default:
		return source
	}

	// "A source marked override" reads as well inside the kind's fields as beside them.
	if entry.has("override") && m.has("override") {
		m.get("override").refuse("is given twice for this source; keep one")
	}
	source.Override = entry.get("override").boolean(false) || m.get("override").boolean(false)
	return source
}

// refuseKubeletOnly explains the kinds of projected source that a CSI driver cannot provide.
func (v value) refuseKubeletOnly() bool {
	for i := 0; i+1 < len(v.node.Content); i += 2 {
		if key := v.node.Content[i]; slices.Contains([]string{"serviceAccountToken", "clusterTrustBundle", "podCertificate"}, key.Value) {
			v.child("."+key.Value, key).refuse("is a source that only kubelet provides; keep it in a projected volume, which can be mounted inside this one")
			return true
		}
	}
	return false
}

// volumeName reads the name of a built-in volume. Each may be named once, which
// keeps the work of a render in proportion to the pod's spec.
func (v value) volumeName() string {
	name, ok := v.text()
	switch {
	case !ok:
	case len(validation.IsDNS1123Label(name)) > 0:
		v.refuse("%.80q is no valid volume name; give the name of one secret, configMap, projected or downwardAPI volume of the pod", name)
	case slices.Contains(v.spec.Volumes, name):
		v.refuse("the volume %q is a source already; keep one", name)
	default:
		v.spec.Volumes = append(v.spec.Volumes, name)
	}
	return name
}

func (v value) keySource(kind Kind, source *Source) mapping {
	var m mapping
	source.Object, m = v.object(kind, "items", "directory", "override")
	source.Directory = m.get("directory").path("")
	source.Items = m.get("items").keyItems(source.Object, source.Directory)
	return m
}

func (v value) keyItems(object *Object, directory string) []Item {
	entries := v.list()
	items := make([]Item, len(entries))
	for i, entry := range entries {
		m := entry.mapping("key", "path", "mode", "user", "group", "optional", "check")
		key := m.key(object)
		key.Optional = m.get("optional").boolean(object.Optional)
		items[i] = Item{Place: entry.at, Path: m.need("path").path(directory), Perm: m.perm(), Value: Value{Key: key}, Check: m.check()}
	}
	return items
}

func (m mapping) key(object *Object) *Key {
	v := m.need("key")
	key := &Key{Place: v.at, Object: object, Name: v.pattern(true), Optional: object.Optional}
	object.Keys = append(object.Keys, key)
	return key
}

// object reads a reference that may have further fields, which it leaves to the caller.
func (v value) object(kind Kind, further ...string) (*Object, mapping) {
	if kind == NodePublishSecret {
		v.spec.UsesNodePublishSecret = true
		m := v.mapping(append(further, "optional")...)
		return &Object{Place: v.at, Kind: kind, Optional: m.get("optional").boolean(false)}, m
	}

	if kind == Service {
		m := v.mapping(append([]string{"name", "optional"}, further...)...)
		object := &Object{Place: v.at, Kind: kind, Name: m.need("name").pattern(false), Optional: m.get("optional").boolean(false)}
		v.spec.Objects = append(v.spec.Objects, object)
		return object, m
	}

	m := v.mapping(append([]string{"name", "nameFrom", "namespace", "optional"}, further...)...)
	object := &Object{Place: v.at, Kind: kind, Optional: m.get("optional").boolean(false)}
	switch field, name := m.choose("name", "nameFrom"); field {
	case "name":
		object.Name = name.pattern(false)
	case "nameFrom":
		object.Name = name.nameFrom(kind)
	}
	object.Namespace, _ = m.get("namespace").text()
	if object.Namespace != "" && len(validation.IsDNS1123Label(object.Namespace)) > 0 {
		m.get("namespace").refuse(`%.80q is no valid namespace; use at most 63 lower-case letters, digits and "-", without variables`, object.Namespace)
	}
	v.spec.Objects = append(v.spec.Objects, object)
	return object, m
}

func (v value) nameFrom(kind Kind) Pattern {
	attribute, ok := v.text()
	if !ok {
		return ""
	}
	if valid := NameAttributes(kind)[1:]; !slices.Contains(valid, attribute) {
		v.refuse("%.80q cannot name a %s; use one of the attributes %s to %s", attribute, kind, valid[0], valid[len(valid)-1])
		return ""
	}
	if !v.attributes.has(attribute) {
		v.refuse("the attribute %s is not set; set it to the name of the %s", attribute, kind)
		return ""
	}
	if _, read := v.names[attribute]; !read {
		v.names[attribute] = v.attributes.get(attribute).pattern(false)
	}
	return v.names[attribute]
}
