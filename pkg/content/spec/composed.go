package spec

import (
	"fmt"

	"github.com/keymount/keymount/pkg/content/template"
	"github.com/keymount/keymount/pkg/fault"
)

// maxVariableBytes is the length of the longest key, and so of a name that envFrom can give.
const maxVariableBytes = 253

// composedItem reads a file source.
func (m mapping) composedItem() Item {
	before := m.faults.Len()
	c := &Composed{}
	item := Item{Place: m.at, Path: m.need("path").path(""), Perm: m.perm(), Composed: c, Check: m.check()}
	for _, entry := range m.get("env").list() {
		c.Env = append(c.Env, entry.envVar())
	}
	for _, entry := range m.get("envFrom").list() {
		c.EnvFrom = append(c.EnvFrom, entry.envFrom())
	}

	switch field, v := m.choose("template", "templateFrom", "format"); field {
	case "template":
		if c.Template = m.inlineTemplate(item.Path); c.Template != nil && m.faults.Len() == before {
			c.CheckUse(c.Template.Names(), v.at, &m.faults)
		}
	case "templateFrom":
		c.Options = m.templateOptions(item.Path)
		refs := []string{"configMapKeyRef", "secretKeyRef"}
		if c.TemplateFrom = v.mapping(refs...).reference(refs...).Key; c.TemplateFrom != nil {
			c.Options.Confidential = c.TemplateFrom.Object.Kind == Secret
		}
	case "format":
		c.Format = template.Format(v.enum(
			string(template.Dotenv), string(template.FormatJSON), string(template.FormatYAML), string(template.FormatProperties)))
		m.checkFormat()
	}
	return item
}

func (m mapping) inlineTemplate(path string) *template.Template {
	before := m.faults.Len()
	options := m.templateOptions(path)
	text, _ := m.get("template").text()
	if m.faulty || m.faults.Len() > before {
		return nil // With the wrong options, the template's faults would mislead.
	}
	t, err := template.Parse([]byte(text), options)
	if err != nil {
		m.faults.Add(m.get("template").at, fmt.Errorf("inside the template: %w", err))
	}
	return t
}

func (m mapping) checkFormat() {
	for _, name := range []string{"syntax", "delimiters"} {
		if m.has(name) {
			m.get(name).refuse("applies to a template, not to a format; remove it")
		}
	}
	if !m.has("env") && !m.has("envFrom") && !m.faulty {
		m.get("format").refuse("has no variables to write; add env or envFrom")
	}
}

func (m mapping) templateOptions(path string) template.Options {
	options := template.Options{Syntax: template.Syntax(m.get("syntax").enum(
		string(template.Text), string(template.YAML), string(template.JSON), string(template.TOML), string(template.Properties)))}
	if options.Syntax == "" {
		options.Syntax, options.Implied = template.SyntaxFor(path), true
		if m.unescaped && (options.Syntax == template.TOML || options.Syntax == template.Properties) {
			options.Syntax = template.Text
		}
	}
	switch pair := m.get("delimiters").list(); len(pair) {
	case 0:
	case 2:
		options.Open, _ = pair[0].text()
		options.Close, _ = pair[1].text()
	default:
		m.get("delimiters").refuse(`must be an opening and a closing delimiter, such as ["<%%", "%%>"]`)
	}
	return options
}

// CheckUse refuses variables that a template with these placeholders never
// uses. They are the only trace of a placeholder that another tool consumed.
func (c *Composed) CheckUse(placeholders []string, at Place, faults *Faults) {
	const advice = `if Flux or envsubst consumed a placeholder, set delimiters: ["<%", "%>"]`
	if len(placeholders) == 0 && len(c.EnvFrom) > 0 {
		faults.Addf(at, fault.Invalid, "the template has no placeholder for envFrom; remove envFrom or, %s", advice)
	}
	used := make(map[string]bool, len(placeholders))
	for _, name := range placeholders {
		used[name] = true
	}
	for _, variable := range c.Env {
		if !used[variable.Name] {
			faults.Addf(variable.Place, fault.Invalid, "the template never uses %q; remove the entry or, %s", variable.Name, advice)
		}
	}
}

func (v value) envVar() EnvVar {
	m := v.mapping("name", "value", "valueFrom")
	variable := EnvVar{Place: v.at}
	if name, ok := m.need("name").text(); ok {
		variable.Name = m.get("name").variableName(name)
	}
	switch field, from := m.choose("value", "valueFrom"); field {
	case "value":
		variable.Value = m.reference("value")
	case "valueFrom":
		refs := []string{"secretKeyRef", "configMapKeyRef", "fieldRef", "resourceFieldRef"}
		variable.Value = from.mapping(refs...).reference(refs...)
	}
	return variable
}

func (v value) envFrom() EnvFrom {
	m := v.mapping("prefix", "names", "secretRef", "configMapRef", "serviceRef", "nodePublishSecret")
	from := EnvFrom{Upper: m.get("names").enum("upper") != ""}
	if prefix, _ := m.get("prefix").literal(); prefix != "" {
		from.Prefix = m.get("prefix").variableName(prefix)
	}
	switch field, ref := m.choose("secretRef", "configMapRef", "serviceRef", "nodePublishSecret"); field {
	case "secretRef":
		from.Object, _ = ref.object(Secret)
	case "configMapRef":
		from.Object, _ = ref.object(ConfigMap)
	case "serviceRef":
		from.Object, _ = ref.object(Service)
	case "nodePublishSecret":
		from.Object, _ = ref.object(NodePublishSecret)
	}
	return from
}

// variableName checks a name without quoting it, as it may be "NAME=value".
func (v value) variableName(name string) string {
	if !template.ValidName(name) || len(name) > maxVariableBytes {
		v.refuse(`is no valid variable name; use at most %d letters, digits, "_", "." and "-"`, maxVariableBytes)
	}
	return name
}

// reference reads the one of the given kinds of reference that the mapping holds.
func (m mapping) reference(kinds ...string) Value {
	keyOf := func(v value, kind Kind) Value {
		object, fields := v.object(kind, "key")
		return Value{Key: fields.key(object)}
	}
	switch field, v := m.choose(kinds...); field {
	case "secretKeyRef":
		return keyOf(v, Secret)
	case "configMapKeyRef":
		return keyOf(v, ConfigMap)
	case "value":
		text, _ := v.literal()
		return Value{Literal: []byte(text)}
	case "fieldRef":
		return v.podValue(Value{Field: v.podField()})
	case "resourceFieldRef":
		return v.podValue(Value{Resource: v.resource()})
	}
	return Value{}
}
