package migrate

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keymount/keymount/pkg/cli/manifest"
	"github.com/keymount/keymount/pkg/content/spec"
)

// line is generated YAML, and the line of the input that it stands for.
type line struct {
	text string
	from int
}

// attribute is one of volumeAttributes: a plain value, or a block of YAML.
type attribute struct {
	name, value string
	block       []line
	from        int
}

// checkFields refuses what the translation does not cover, and syntax that the
// edit would break.
func checkFields(parent string, n *yaml.Node) error {
	if n.Anchor != "" || n.Style&(yaml.TaggedStyle|yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
		return errors.New("it holds a YAML anchor, tag or block scalar")
	}
	if n.Kind == yaml.AliasNode {
		plain := *n.Alias
		plain.Anchor = ""
		n = &plain
	}
	if n.Kind == yaml.SequenceNode {
		for _, item := range n.Content {
			if err := checkFields(parent, item); err != nil {
				return err
			}
		}
	}
	for e := range manifest.Entries(n) {
		if !slices.Contains(strings.Fields(knownFields(parent)), e.Name) {
			return fmt.Errorf("%s has %q, which Keymount has no exact match for", parent, e.Name)
		}
		name := e.Name
		if parent == "sources" {
			name += " source"
		}
		if err := errors.Join(checkFields(name, e.Key), checkFields(name, e.Value)); err != nil {
			return err
		}
	}
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		if n.Content[i].Tag == "!!merge" {
			return errors.New("it holds a YAML merge key")
		}
	}
	return nil
}

func knownFields(parent string) string {
	switch parent {
	case "secret":
		return "secretName items optional defaultMode"
	case "configMap":
		return "name items optional defaultMode"
	case "projected":
		return "sources defaultMode"
	case "sources":
		return "secret configMap downwardAPI"
	case "secret source", "configMap source":
		return "name items optional"
	case "downwardAPI source":
		return "items"
	case "items":
		return "key path mode fieldRef resourceFieldRef"
	case "fieldRef":
		return "apiVersion fieldPath"
	case "resourceFieldRef":
		return "containerName resource divisor"
	}
	return ""
}

// fields lists a mapping without what kubelet takes as unset: null and "items: []".
func fields(n *yaml.Node) []manifest.Entry {
	return slices.DeleteFunc(slices.Collect(manifest.Entries(n)), func(e manifest.Entry) bool {
		value := manifest.Resolve(e.Value)
		return value.Kind != yaml.MappingNode && len(value.Content) == 0 && manifest.Scalar(value) == nil
	})
}

// translate writes the volume's fields as attributes, in the same order.
func (c *candidate) translate(sources []source) {
	for _, e := range fields(c.source.Value) {
		a := attribute{name: e.Name, from: e.Key.Line}
		switch e.Name {
		case "items":
			a.block = c.block(e.Value)
		case "sources":
			a.block = c.sources(e.Value, sources)
		case "name":
			a.name = "configMapName"
			fallthrough
		default:
			a.value = c.scalar(e)
		}
		c.attributes = append(c.attributes, a)
	}
}

// sources moves names out into numbered attributes, where kustomize finds them.
func (c *candidate) sources(list *yaml.Node, sources []source) []line {
	var lines []line
	slots := map[spec.Kind][]string{
		spec.Secret:    spec.NameAttributes(spec.Secret)[1:],
		spec.ConfigMap: spec.NameAttributes(spec.ConfigMap)[1:],
	}
	overrides := needOverride(sources)
	for i, item := range manifest.Resolve(list).Content {
		for _, kind := range fields(item) {
			var body []line
			for _, e := range fields(kind.Value) {
				if free := slots[sources[i].ref.Kind]; e.Name == "name" && len(free) > 0 {
					slot := free[0]
					slots[sources[i].ref.Kind] = free[1:]
					c.attributes = append(c.attributes, attribute{name: slot, value: c.scalar(e)})
					body = append(body, line{"nameFrom: " + slot, e.Key.Line})
					continue
				}
				if e.Name == "name" {
					c.notef("kustomize cannot rewrite the name %q: the numbered attributes are used up", c.scalar(e))
				}
				body = append(body, c.entry(e)...)
			}
			if overrides[i] {
				body = append(body, line{text: "override: true"})
			}
			lines = append(lines, line{"- " + kind.Name + ":", kind.Key.Line})
			lines = append(lines, indent("    ", body)...)
		}
	}
	return lines
}

func (c *candidate) block(n *yaml.Node) []line {
	var lines []line
	if n = manifest.Resolve(n); n.Kind == yaml.SequenceNode {
		for _, item := range n.Content {
			body := append(indent("  ", c.block(item)), line{text: "  {}"})
			body[0].text = "-" + body[0].text[1:]
			lines = append(lines, body[:max(1, len(body)-1)]...)
		}
	}
	for _, e := range fields(n) {
		lines = append(lines, c.entry(e)...)
	}
	return lines
}

func (c *candidate) entry(e manifest.Entry) []line {
	if manifest.Resolve(e.Value).Kind != yaml.ScalarNode {
		return append([]line{{e.Name + ":", e.Key.Line}}, indent("  ", c.block(e.Value))...)
	}
	value := c.scalar(e)
	if _, isString := manifest.Scalar(e.Value).(string); isString {
		value = manifest.Quote(value)
	}
	return []line{{e.Name + ": " + value, e.Key.Line}}
}

// scalar spells a value. Modes become octal, which has only one reading.
func (c *candidate) scalar(e manifest.Entry) string {
	value := manifest.Scalar(e.Value)
	mode, isInt := value.(int)
	if !isInt || e.Name != "mode" && e.Name != "defaultMode" {
		return fmt.Sprint(value)
	}
	if written := manifest.Resolve(e.Value).Value; written == "400" {
		c.notef("the mode 400 is decimal and stays %04o; 0400 was probably meant", mode)
	}
	return fmt.Sprintf("%04o", mode)
}

func indent(by string, lines []line) []line {
	indented := make([]line, len(lines))
	for i, l := range lines {
		indented[i] = line{by + l.text, l.from}
	}
	return indented
}

// values gives the attributes as the driver receives them.
func values(attributes []attribute) map[string]string {
	all := make(map[string]string, len(attributes))
	for _, a := range attributes {
		var text strings.Builder
		text.WriteString(a.value)
		for _, l := range a.block {
			text.WriteString(l.text + "\n")
		}
		all[a.name] = text.String()
	}
	return all
}
