package spec

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keymount/keymount/pkg/fault"
)

// kubeletPrefix starts the keys that kubelet adds to a volume's attributes.
const kubeletPrefix = "csi.storage.k8s.io/"

// parser is the state of one call of Parse.
type parser struct {
	spec       *Spec
	faults     Faults
	attributes mapping
	// names holds the attributes that a nameFrom has used.
	names     map[string]Pattern
	keystores int
	// unescaped is set by ParseUnescaped.
	unescaped bool
}

// Parse checks a volume's attributes, ignoring those that kubelet adds. Its
// error joins every fault; Split takes it apart.
func Parse(attributes map[string]string) (*Spec, error) { return parse(attributes, false) }

// ParseUnescaped is Parse for a volume that version 0.1 published, where .properties
// and .toml templates are text by default. Their values may be escaped already.
func ParseUnescaped(attributes map[string]string) (*Spec, error) { return parse(attributes, true) }

func parse(attributes map[string]string, unescaped bool) (*Spec, error) {
	p := &parser{spec: &Spec{}, names: map[string]Pattern{}, unescaped: unescaped}
	if p.readAttributes(attributes) {
		p.readSources()
		p.readOptions()
		p.countObjects()
		p.spec.Paths = pathsOf(p.spec.Sources)
	}
	if err := p.faults.Err(); err != nil {
		return nil, err
	}
	return p.spec, nil
}

// NameAttributes lists the attributes that hold an object's name, which kustomize can rewrite.
// The first is the shorthand, and the others are for nameFrom.
func NameAttributes(kind Kind) []string {
	if kind == Secret {
		return []string{
			"secretName", "secretName1", "secretName2", "secretName3", "secretName4",
			"secretName5", "secretName6", "secretName7", "secretName8", "secretName9",
		}
	}
	return []string{
		"configMapName", "configMapName1", "configMapName2", "configMapName3", "configMapName4",
		"configMapName5", "configMapName6", "configMapName7", "configMapName8", "configMapName9",
	}
}

// readAttributes presents the attributes as one mapping, and reports whether they are within the limit.
func (p *parser) readAttributes(attributes map[string]string) bool {
	names := slices.DeleteFunc(slices.Collect(maps.Keys(attributes)), func(name string) bool {
		return strings.HasPrefix(name, kubeletPrefix)
	})
	size := 0
	for _, name := range names {
		size += len(name) + len(attributes[name])
	}
	if size > MaxAttributeBytes {
		p.faults.Addf(Place{}, fault.Limit, "the attributes have %d bytes, over the limit of %d KiB; "+
			"move templates to a ConfigMap with templateFrom, or split the volume", size, MaxAttributeBytes>>10)
		return false
	}

	known := slices.Concat([]string{
		"from", "sources", "items", "optional", "defaultMode", "dirMode", "defaultUser", "defaultGroup", "layout", "refresh", "onSourceLoss",
	}, NameAttributes(Secret), NameAttributes(ConfigMap))
	p.attributes = mapping{value: value{parser: p}, fields: map[string]value{}}
	slices.Sort(names)
	for _, name := range names {
		text := strings.TrimPrefix(attributes[name], byteOrderMark)
		v := value{parser: p, at: Place{Attribute: name}}
		switch {
		case !slices.Contains(known, name):
			v.at.Attribute = name[:min(len(name), 80)]
			v.refuseUnknown("attribute", name, known)
			p.attributes.faulty = true
			continue
		case strings.TrimSpace(text) == "":
			v.refuse("is empty; give it a value, or remove it")
			p.attributes.faulty = true
			continue
		case name != "items" && name != "sources":
			text = strings.TrimSpace(text)
		}
		v.node = &yaml.Node{Kind: yaml.ScalarNode, Value: text}
		p.attributes.fields[name] = v
	}
	return true
}

func (p *parser) readSources() {
	a := p.attributes
	if !a.has("secretName") && !a.has("configMapName") && !a.has("from") && !a.has("sources") {
		if !a.faulty {
			a.refuse("the volume has no source; set the attribute secretName, configMapName, from or sources")
		}
		return
	}
	switch name, v := a.choose("secretName", "configMapName", "from", "sources"); name {
	case "secretName":
		p.readShorthand(Secret, v)
	case "configMapName":
		p.readShorthand(ConfigMap, v)
	case "from":
		p.refuseShorthandFields("from; move it into the built-in volume")
		p.spec.Sources = []Source{{Place: v.at, Volume: v.volumeName()}}
	case "sources":
		p.refuseShorthandFields("sources; move it into the source that it is for")
		for _, entry := range v.document().list() {
			p.spec.Sources = append(p.spec.Sources, entry.source())
		}
	}
	if p.faults.Len() > 0 {
		return // The nameFrom may be in a part that could not be read.
	}
	for _, name := range slices.Concat(NameAttributes(Secret)[1:], NameAttributes(ConfigMap)[1:]) {
		if _, used := p.names[name]; a.has(name) && !used {
			a.get(name).refuse("is not used; refer to it in sources with nameFrom: %s, or remove it", name)
		}
	}
}

func (p *parser) refuseShorthandFields(why string) {
	for _, name := range []string{"items", "optional"} {
		if p.attributes.has(name) {
			p.attributes.get(name).refuse("cannot be used together with %s", why)
		}
	}
}

func (p *parser) readShorthand(kind Kind, name value) {
	object := &Object{Place: name.at, Kind: kind, Name: name.pattern(false), Optional: p.attributes.get("optional").boolean(false)}
	p.spec.Objects = []*Object{object}
	p.spec.Sources = []Source{{Place: name.at, Object: object, Items: p.attributes.get("items").document().keyItems(object, "")}}
}

func (p *parser) readOptions() {
	a, s := p.attributes, p.spec
	s.Defaults = Perm{
		Mode:  a.get("defaultMode").mode(),
		User:  a.get("defaultUser").id(),
		Group: a.get("defaultGroup").id(),
	}
	s.DirMode = *cmp.Or(a.get("dirMode").mode(), new(uint32(0o755)))
	s.Plain = a.get("layout").enum("atomic", "plain") == "plain"
	s.Frozen = !a.get("refresh").boolean(true)

	onLoss := a.get("onSourceLoss")
	s.ClearOnLoss = onLoss.enum("keep", "clear") == "clear"
	if s.ClearOnLoss && s.Frozen {
		onLoss.refuse(`clear cannot be used with refresh: "false", which never looks at the sources again; remove one of them`)
	}
	if s.ClearOnLoss && s.UsesNodePublishSecret {
		onLoss.refuse("clear cannot be used with nodePublishSecret, whose loss kubelet does not report; use a secret source, or keep")
	}
}

func (p *parser) countObjects() {
	distinct := map[Ref]bool{}
	for _, object := range p.spec.Objects {
		distinct[Ref{object.Kind, object.Namespace, string(object.Name)}] = true
		if len(distinct) > MaxObjects {
			p.faults.Addf(object.Place, fault.Limit, "the volume is over the limit of %d objects; split it", MaxObjects)
			return
		}
	}
}
