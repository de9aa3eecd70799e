package spec

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keymount/keymount/pkg/content/yamlnode"
	"github.com/keymount/keymount/pkg/fault"
)

// value is an attribute or a part of one, with its place. Its readers record a
// fault and return a zero result, so that one pass finds every fault. Reading
// an absent value gives a zero result and no fault.
type value struct {
	*parser
	node *yaml.Node
	at   Place
	// private is set inside a composed file, where a stray word may be part of a value or template.
	private bool
}

func (v value) absent() bool { return v.node == nil }

func (v value) refuse(format string, args ...any) {
	v.faults.Addf(v.at, fault.Invalid, format, args...)
}

func (v value) child(step string, n *yaml.Node) value {
	v.at.Field += step
	v.at.Line = n.Line
	v.node = yamlnode.Resolve(n)
	return v
}

// is reports whether the value is present and of the kind.
func (v value) is(kind yaml.Kind, want string) bool {
	switch {
	case v.absent():
	case v.node.Tag == "!!null" && kind == yaml.ScalarNode:
		v.refuse("has no value; give one, in quotes if YAML would read it as null")
	case v.node.Tag == "!!null":
		v.refuse("has no value; give %s, or remove it", want)
	case v.node.Kind != kind:
		v.refuse("must be %s", want)
	default:
		return true
	}
	return false
}

// literal returns a scalar as it was spelt.
func (v value) literal() (string, bool) {
	if !v.is(yaml.ScalarNode, "a single value; quote text that starts with a bracket or holds a colon") {
		return "", false
	}
	return v.node.Value, true
}

// text returns a scalar that is not blank.
func (v value) text() (string, bool) {
	text, ok := v.literal()
	if ok && strings.TrimSpace(text) == "" {
		v.refuse("is empty; give it a value")
		return "", false
	}
	return text, ok
}

// list returns the entries of a list that is not empty.
func (v value) list() []value {
	if !v.is(yaml.SequenceNode, `a list, each entry starting with "- "`) {
		return nil
	}
	if len(v.node.Content) == 0 {
		v.refuse("is an empty list; list at least one entry, or remove it")
	}
	entries := make([]value, len(v.node.Content))
	for i, n := range v.node.Content {
		entries[i] = v.child("["+strconv.Itoa(i)+"]", n)
	}
	return entries
}

// mapping is a value with named fields.
type mapping struct {
	value
	fields map[string]value
	// faulty is set once the mapping's own shape is refused. A field that it
	// lacks is then most likely the misspelt one, and not a second fault.
	faulty bool
}

// mapping reads a value that may have the given fields and no others.
func (v value) mapping(names ...string) mapping {
	m := mapping{value: v, fields: map[string]value{}}
	before := v.faults.Len()
	needMapping := func(v value) {
		if !v.absent() && v.node.Kind != yaml.MappingNode {
			v.is(yaml.MappingNode, "a mapping with fields from: "+strings.Join(names, ", "))
		}
	}
	needMapping(v)
	last := map[string]yamlnode.Entry{}
	for e := range yamlnode.Entries(v.node) {
		name, here := yamlnode.Resolve(e.Key).Value, v.child("", e.Key)
		switch {
		case yamlnode.IsMerge(e.Key):
			needMapping(v.child("", e.Value))
		case !slices.Contains(names, name):
			here.refuseUnknown("field", name, names)
		case last[name].In == e.In && last[name].Key != e.Key:
			here.refuse("has the field %q twice; keep one", name)
		default:
			field := v.child("."+name, e.Key)
			field.node = yamlnode.Resolve(e.Value)
			m.fields[name], last[name] = field, e
		}
	}
	m.faulty = v.absent() || v.faults.Len() > before
	return m
}

// refuseUnknown gives the nearest spelling, and all choices if none is near or they are few.
func (v value) refuseUnknown(what, word string, known []string) {
	const fewChoices = 4
	hint := ""
	if !v.faults.full() {
		hint = Suggest(word, slices.Values(known))
	}
	switch {
	case hint != "" && len(known) > fewChoices:
		v.refuse("unknown %s %.80q%s", what, word, hint)
	case hint == "" && v.private:
		v.refuse("unknown %s; check the quotes and indentation, or use %s", what, oneOf(known))
	default:
		v.refuse("unknown %s %.80q%s; use %s", what, word, hint, oneOf(known))
	}
}

func (m mapping) has(name string) bool { return !m.fields[name].absent() }

func (m mapping) get(name string) value {
	if m.has(name) {
		return m.fields[name]
	}
	return value{parser: m.parser, at: m.at}
}

// need returns a field that must be present.
func (m mapping) need(name string) value {
	if !m.has(name) && !m.faulty {
		m.refuse("needs the field %q", name)
	}
	return m.get(name)
}

// choose returns the one field that is present out of several, or "".
func (m mapping) choose(names ...string) (string, value) {
	present := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !m.has(name) })
	switch {
	case len(present) == 1:
		return present[0], m.get(present[0])
	case len(present) > 1:
		m.get(present[1]).refuse("cannot be used together with %s; keep one", present[0])
	case !m.faulty:
		m.refuse("needs one of %s", oneOf(names))
	}
	return "", m.get("")
}

func oneOf(words []string) string {
	last := len(words) - 1
	if last == 0 {
		return words[0]
	}
	return strings.Join(words[:last], ", ") + " or " + words[last]
}
