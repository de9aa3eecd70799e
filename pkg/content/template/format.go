package template

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/keymount/keymount/pkg/fault"
)

// Format is a kind of document that lists variables.
type Format string

// The formats, as users spell them.
const (
	Dotenv           Format = "dotenv"
	FormatJSON       Format = "json"
	FormatYAML       Format = "yaml"
	FormatProperties Format = "properties"
)

// layout is how a format spells a list of variables.
type layout struct {
	empty, open, separator, close string
	// Each name stands between these two.
	beforeName, afterName string
	convert               conversion
}

func (f Format) layout() (layout, bool) {
	switch f {
	case Dotenv:
		return layout{separator: "\n", close: "\n", afterName: "=", convert: toDotenv}, true
	case FormatProperties:
		return layout{separator: "\n", close: "\n", afterName: "=", convert: toProperty}, true
	case FormatYAML: // Names are quoted, since they can look like numbers and booleans.
		return layout{empty: "{}\n", separator: "\n", close: "\n", beforeName: `"`, afterName: `": `, convert: toQuoted}, true
	case FormatJSON:
		return layout{empty: "{}\n", open: "{\n", separator: ",\n", close: "\n}\n", beforeName: `  "`, afterName: `": `, convert: toQuoted}, true
	}
	return layout{}, false
}

// Encode writes all variables as one document, sorted by name. grow may be nil.
func Encode(f Format, vars map[string][]byte, grow Grow) ([]byte, error) {
	l, ok := f.layout()
	if !ok {
		return nil, fault.Errorf(fault.Invalid, "unknown format %q; use dotenv, json, yaml or properties", f)
	}
	m := &meter{grow: grow}
	names := slices.Sorted(maps.Keys(vars))
	writeValue := make([]func(*writer), len(names))
	for i, name := range names {
		if err := f.checkName(name); err != nil {
			return nil, err
		}
		err := m.spend(len(vars[name]))
		if err != nil {
			return nil, err
		}
		if writeValue[i], err = l.convert(vars[name]); err != nil {
			return nil, fault.Errorf(fault.Invalid, "format %s: variable %q %w", f, name, err)
		}
	}
	return m.output(func(w *writer) {
		before, after := l.open, l.empty
		for i, name := range names {
			w.text(before)
			w.text(l.beforeName)
			w.text(name)
			w.text(l.afterName)
			writeValue[i](w)
			before, after = l.separator, l.close
		}
		w.text(after)
	})
}

func (f Format) checkName(name string) error {
	switch {
	case !ValidName(name):
		return fault.Errorf(fault.Invalid, "variable name %q does not match [A-Za-z0-9_.-]+; rename it", name)
	case f == Dotenv && (strings.ContainsAny(name, ".-") || unicode.IsDigit(rune(name[0]))):
		return fault.Errorf(fault.Invalid, "format dotenv: sh cannot assign variable %q; set names: upper on its envFrom, or use env to give it a name that matches [A-Za-z_][A-Za-z0-9_]*", name)
	case f == FormatYAML && len(name)+len(`""`) > maxYAMLKeyBytes:
		return fault.Errorf(fault.Invalid, "format yaml: the name of variable %.32q... is longer than YAML allows for a key; shorten it", name)
	}
	return nil
}

// specialInDoubleQuotes matches what sh or Node would change between double quotes.
var specialInDoubleQuotes = regexp.MustCompile("[\"`\x00]" + `|\$[\w{([*@#?$!-]|\\([$\\\nn]|$)`)

// toDotenv quotes for sh, and where it can, also for dotenv readers such as
// Node's, which end a value at its first closing quote.
func toDotenv(v []byte) (func(*writer), error) {
	if !slices.Contains(v, '\'') || specialInDoubleQuotes.Match(v) {
		return toShell(v)
	}
	return func(w *writer) {
		w.text(`"`)
		w.bytes(v)
		w.text(`"`)
	}, nil
}
