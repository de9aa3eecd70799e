// Package template composes one file out of variables, from a template or in a
// fixed format. It does no I/O, and its time and memory are bounded, because
// tenants' templates run in a root process. No error shows any part of a value.
//
// In YAML and JSON a value stays a value: a parser reads the output as if the
// template had been parsed first and the values put into its strings afterwards.
package template

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/keymount/keymount/pkg/fault"
)

// Syntax is the language of a template's output.
type Syntax string

// The syntaxes, as users spell them.
const (
	Text Syntax = "text"
	YAML Syntax = "yaml"
	JSON Syntax = "json"
)

const (
	// maxTemplateBytes leaves room above the largest Secret or ConfigMap.
	maxTemplateBytes = 2 << 20
	// maxFaults bounds the errors of one run, as each counts lines from the start of the text.
	maxFaults = 10
)

// SyntaxFor returns the syntax that a file's extension implies.
func SyntaxFor(file string) Syntax {
	switch strings.ToLower(path.Ext(file)) {
	case ".yaml", ".yml":
		return YAML
	case ".json":
		return JSON
	}
	return Text
}

// Options say how to read a template.
type Options struct {
	// Syntax is Text if empty.
	Syntax Syntax
	// Open and Close enclose a placeholder. They are "${" and "}" if empty.
	Open, Close string
	// Confidential marks text that came from a Secret. Errors then give a
	// position and quote nothing, not even the name of a variable or filter.
	Confidential bool
}

// Vars looks up a variable. The value is not modified or retained.
type Vars func(name string) (value []byte, ok bool)

// UndefinedError is a placeholder that has neither a value nor a default.
type UndefinedError struct {
	// Name may come from a confidential template. Only the message is safe to show.
	Name string
	err  error
}

func (e *UndefinedError) Error() string { return e.err.Error() }

func (e *UndefinedError) Unwrap() error { return e.err }

// Template is a parsed template. It is immutable and safe for concurrent use.
type Template struct {
	source
	// The output is each part, then the trailer.
	parts   []part
	trailer string
	// uses holds the first placeholder of each distinct expression.
	uses    []*placeholder
	keySets []keySet
}

// part is fixed text and the scalar that follows it.
type part struct {
	text   string
	scalar *scalar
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
	locate, ok := map[Syntax]func(*skeleton) error{Text: locateText, YAML: locateYAML, JSON: locateJSON}[o.Syntax]
	if !ok {
		return nil, fault.Errorf(fault.Invalid, "unknown syntax %q; use text, yaml or json", o.Syntax)
	}
	src := source{text: strings.TrimPrefix(string(text), "\uFEFF"), syntax: o.Syntax, confidential: o.Confidential}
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

// Execute fills in the template. grow may be nil. The error joins the faults of
// the first few placeholders that cannot be filled.
func (t *Template) Execute(vars Vars, grow Grow) ([]byte, error) {
	m := &meter{grow: grow}
	vals := make(values, len(t.uses))
	var faults []error
	for _, p := range t.uses {
		v, err := t.evaluate(p, vars, m)
		if vals[p.expression] = v; err == nil {
			continue
		}
		if faults = append(faults, err); len(faults) == maxFaults || !fault.Has(err, fault.Invalid) {
			break
		}
	}
	if len(faults) > 0 {
		return nil, errors.Join(faults...)
	}
	for _, set := range t.keySets {
		if err := t.checkKeys(set, vals, m); err != nil {
			return nil, err
		}
	}
	return m.output(func(w *writer) {
		for _, p := range t.parts {
			w.text(p.text)
			p.scalar.write(w, vals)
		}
		w.text(t.trailer)
	})
}

// evaluate computes what a placeholder stands for.
func (t *Template) evaluate(p *placeholder, vars Vars, m *meter) (value, error) {
	data, ok := vars(p.name)
	switch {
	case len(data) == 0 && p.hasDefault:
		data = []byte(p.fallback)
	case !ok:
		return value{}, &UndefinedError{p.name, t.refuse(p, "is not defined; add it to env or envFrom, or give it a default with :-")}
	}
	for _, f := range p.filters {
		if err := m.spend(len(data)); err != nil {
			return value{}, err
		}
		write, err := f.apply(data)
		if err != nil {
			return value{}, t.invalid(p.offset, "a filter cannot take its value", fmt.Sprintf("%s: variable %.256q %v", f.name, p.name, err))
		}
		if data, err = m.scratch(write); err != nil {
			return value{}, err
		}
	}
	if t.syntax == Text || p.kind == raw {
		return value{data: data}, nil
	}
	if err := m.spend(len(data)); err != nil {
		return value{}, err
	}
	if err := checkUTF8(data); err != nil {
		return value{}, t.refuse(p, err.Error())
	}
	return inspect(data), nil
}
