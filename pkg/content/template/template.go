// Package template composes one file out of variables, from a template or in a
// fixed format. It does no I/O, and its time and memory are bounded, because
// tenants' templates run in a root process. No error shows any part of a value.
//
// A value stays a value: a parser reads the output as if the template had been
// parsed first and the values put into its strings afterwards. Parse has the
// syntax's parser read a skeleton of the template, to learn which slot each
// placeholder stands in. Execute then escapes each value for its slot.
package template

import (
	"path"
	"slices"
	"strings"

	"github.com/keymount/keymount/pkg/fault"
)

// Syntax is the language of a template's output.
type Syntax string

// The syntaxes, as users spell them.
const (
	Text       Syntax = "text"
	YAML       Syntax = "yaml"
	JSON       Syntax = "json"
	TOML       Syntax = "toml"
	Properties Syntax = "properties"
)

const (
	// maxTemplateBytes leaves room above the largest Secret or ConfigMap.
	maxTemplateBytes = 2 << 20
	// maxEntries bounds the memory of parsing, as each entry takes up to some hundreds of bytes.
	maxEntries = 100_000

	byteOrderMark = "\uFEFF"
)

// SyntaxFor returns the syntax that a file's extension implies.
func SyntaxFor(file string) Syntax {
	switch strings.ToLower(path.Ext(file)) {
	case ".yaml", ".yml":
		return YAML
	case ".json":
		return JSON
	case ".toml":
		return TOML
	case ".properties":
		return Properties
	}
	return Text
}

// Options say how to read a template.
type Options struct {
	// Syntax is Text if empty.
	Syntax Syntax
	// Implied says that Syntax comes from the file's name, not from the author.
	Implied bool
	// Open and Close enclose a placeholder. They are "${" and "}" if empty.
	Open, Close string
	// Confidential marks text that came from a Secret. Errors then give a
	// position and quote nothing, not even the name of a variable or filter.
	Confidential bool
}

// Template is a parsed template. It is immutable and safe for concurrent use.
type Template struct {
	source
	// The output is each part, then the trailer.
	parts   []part
	trailer string
	// uses holds the first placeholder of each distinct use.
	uses    []*placeholder
	keySets []keySet
}

// part is fixed text and the value that follows it.
type part struct {
	text string
	use  int // An index into uses.
}

// Parse checks a template and prepares it for Execute. A leading byte order
// mark is dropped.
func Parse(text []byte, o Options) (*Template, error) {
	if len(text) > maxTemplateBytes {
		return nil, fault.Errorf(fault.Limit, "the template is larger than the limit of %d MiB; split it into several files", maxTemplateBytes>>20)
	}
	if o.Syntax == "" {
		o.Syntax = Text
	}
	locate, ok := map[Syntax]func(*skeleton) error{
		Text: locateText, YAML: locateYAML, JSON: locateJSON, TOML: locateTOML, Properties: locateProperties,
	}[o.Syntax]
	if !ok {
		return nil, fault.Errorf(fault.Invalid, "unknown syntax %q; use text, yaml, json, toml or properties", o.Syntax)
	}
	src := source{text: strings.TrimPrefix(string(text), byteOrderMark), syntax: o.Syntax, implied: o.Implied, confidential: o.Confidential}
	if strings.HasPrefix(src.text, "\xFF\xFE") || strings.HasPrefix(src.text, "\xFE\xFF") {
		return nil, src.invalid(0, "the template is UTF-16; save it as UTF-8", "")
	}
	literals, holes, err := src.lex(o.Open, o.Close)
	if err != nil {
		return nil, err
	}
	if len(holes) == 0 {
		return &Template{source: src, trailer: literals[0]}, nil
	}
	k := newSkeleton(src, literals, holes)
	if err := locate(k); err != nil {
		return nil, err
	}
	return k.template(), nil
}

// Names returns the variables that the template uses, sorted, each once.
func (t *Template) Names() []string {
	var names []string
	for _, p := range t.uses {
		names = append(names, p.name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
