package render

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/template"
	"github.com/keymount/keymount/pkg/fault"
)

// Estimates of the memory that composing takes, beyond what the template package reports.
const (
	bytesPerTemplateByte = 96
	maxParseBytes        = 32 << 20
	bytesPerVariable     = 256
)

// errStopped ends a template's work once the renderer has recorded why.
var errStopped = errors.New("rendering has stopped")

// variables are the inputs of one composed file. As in a container, env beats
// envFrom, a later entry beats an earlier one, and an absent one hides nothing.
type variables struct {
	env     map[string][]byte
	envFrom []prefixed
}

type prefixed struct {
	prefix string
	data   map[string][]byte
}

// compose makes a composed file. It is absent if its optional template is.
func (r *renderer) compose(item *spec.Item) ([]byte, presence) {
	c := item.Composed
	var text []byte
	found := present
	if c.TemplateFrom != nil {
		text, found = r.key(c.TemplateFrom)
	}
	vars, complete := r.variables(c)
	if found != present {
		return nil, found
	}
	// A template is checked even without its inputs, which CI often does not have.
	t := c.Template
	if c.TemplateFrom != nil && !r.stopped {
		t = r.parse(item, text)
	}
	if !complete || r.stopped || c.Format == "" && t == nil {
		return nil, failed
	}

	var data []byte
	var err error
	if c.Format != "" {
		data, err = r.encode(item, vars)
	} else {
		data, err = r.execute(item, t, vars)
	}
	if err != nil {
		if !r.stopped {
			r.refuseComposed(item, err)
		}
		return nil, failed
	}
	return data, present
}

// refuseComposed reports each fault that err joins.
func (r *renderer) refuseComposed(item *spec.Item, err error) {
	for _, one := range spec.Split(err) {
		reason := fault.ReasonOf(one)
		if undefined, ok := errors.AsType[*template.UndefinedError](one); ok && isRequiredKey(item.Composed, undefined.Name) {
			reason = fault.Missing
		}
		r.faults.Addf(item.Place, reason, "%s: %w", r.describeComposed(item), one.Err)
	}
}

// isRequiredKey reports whether a variable is expected of a required envFrom
// object. Its loss then counts as that of a key in items, for onSourceLoss.
func isRequiredKey(c *spec.Composed, name string) bool {
	return !slices.ContainsFunc(c.Env, func(v spec.EnvVar) bool { return v.Name == name }) &&
		slices.ContainsFunc(c.EnvFrom, func(from spec.EnvFrom) bool { return !from.Object.Optional && strings.HasPrefix(name, from.Prefix) })
}

func (r *renderer) describeComposed(item *spec.Item) string {
	switch c := item.Composed; {
	case c.TemplateFrom != nil:
		return fmt.Sprintf("template of %q in key %q of %s", item.Path, r.expand(c.TemplateFrom.Name), r.describe(c.TemplateFrom.Object))
	case c.Template != nil:
		return fmt.Sprintf("template of %q", item.Path)
	}
	return fmt.Sprintf("file %q", item.Path)
}

// variables gathers a file's inputs without copying any value, and reports whether all required ones exist.
func (r *renderer) variables(c *spec.Composed) (vars variables, complete bool) {
	vars, complete = variables{env: make(map[string][]byte, len(c.Env))}, true
	for _, variable := range c.Env {
		data, found := r.value(variable.Value)
		if found == present {
			vars.env[variable.Name] = data
		}
		complete = complete && found != failed
	}
	for _, from := range c.EnvFrom {
		data, found := r.envFrom(from)
		vars.envFrom = append(vars.envFrom, prefixed{from.Prefix, data})
		complete = complete && found != failed
	}
	return vars, complete
}

// envFrom returns an entry's variables, without their prefix.
func (r *renderer) envFrom(from spec.EnvFrom) (map[string][]byte, presence) {
	if from.Object.Kind == spec.Service {
		return r.serviceVariables(from.Object)
	}
	data, at := r.object(from.Object), from.Object.Place
	switch {
	case data == nil:
		return nil, absence(from.Object)
	case !from.Upper:
		return data, present
	case !r.countLookups(at, len(data)) || !r.reserve(at, len(data)*2*bytesPerVariable):
		return nil, failed
	}
	renamed, keys := make(map[string][]byte, len(data)), make(map[string]string, len(data))
	for _, key := range slices.Sorted(maps.Keys(data)) {
		name := upper(key)
		if other, clash := keys[name]; clash {
			r.faults.Addf(at, fault.Collision, "names: upper makes %s of both %q and %q in %s; rename one, or list the variables in env",
				name, other, key, r.describe(from.Object))
			return nil, failed
		}
		renamed[name], keys[name] = data[key], key
	}
	return renamed, present
}

// upper spells a name as environment variables are: foo-bar and foo.bar as FOO_BAR.
func upper(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == '.' {
			return '_'
		}
		return unicode.ToUpper(r)
	}, name)
}

// parse returns the template of templateFrom, or nil after reporting why there is none.
func (r *renderer) parse(item *spec.Item, text []byte) *template.Template {
	c := item.Composed
	if !r.countTemplate(item.Place, len(text)) || !r.reserveParse(item.Place, len(text)*bytesPerTemplateByte) {
		return nil
	}
	t, err := template.Parse(text, c.Options)
	if err != nil {
		r.refuseComposed(item, err)
		return nil
	}
	c.CheckUse(t.Names(), item.Place, &r.faults)
	return t
}

func (r *renderer) execute(item *spec.Item, t *template.Template, vars variables) ([]byte, error) {
	return t.Execute(func(name string) ([]byte, bool) {
		value, ok := vars.env[name]
		for i := len(vars.envFrom) - 1; i >= 0 && !ok && r.countLookups(item.Place, 1); i-- {
			if key, matches := strings.CutPrefix(name, vars.envFrom[i].prefix); matches {
				value, ok = vars.envFrom[i].data[key]
			}
		}
		if !r.countWork(item.Place, len(value)) {
			return nil, false
		}
		return value, ok
	}, r.grow(item.Place))
}

func (r *renderer) encode(item *spec.Item, vars variables) ([]byte, error) {
	all := maps.Clone(vars.env)
	for _, from := range slices.Backward(vars.envFrom) {
		if !r.countLookups(item.Place, len(from.data)) || !r.reserve(item.Place, len(from.data)*(bytesPerVariable+len(from.prefix))) {
			return nil, errStopped
		}
		for key, value := range from.data {
			name := from.prefix + key
			if _, hidden := all[name]; !hidden {
				all[name] = value
			}
		}
	}
	for _, value := range all {
		if !r.countWork(item.Place, len(value)) {
			return nil, errStopped
		}
	}
	return template.Encode(item.Composed.Format, all, r.grow(item.Place))
}

func (r *renderer) grow(at spec.Place) template.Grow {
	return func(n int) error {
		if n > spec.MaxBytes {
			r.countBytes(at, n) // No file can be this large, so it is refused before it is built.
		}
		if !r.countWork(at, n) || !r.reserve(at, n) {
			return errStopped
		}
		return nil
	}
}
