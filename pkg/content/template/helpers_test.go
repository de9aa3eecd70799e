package template_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/content/template"
	"github.com/keymount/keymount/test/awkward"
)

type env map[string]string

func (e env) lookUp(name string) ([]byte, bool) {
	v, ok := e[name]
	return []byte(v), ok
}

func (e env) bytes() map[string][]byte {
	vars := map[string][]byte{}
	for name, v := range e {
		vars[name] = []byte(v)
	}
	return vars
}

func render(text string, o template.Options, e env) (string, error) {
	t, err := template.Parse([]byte(text), o)
	if err != nil {
		return "", err
	}
	out, err := t.Execute(e.lookUp, nil)
	return string(out), err
}

func mustRender(t *testing.T, text string, syntax template.Syntax, e env) string {
	t.Helper()
	out, err := render(text, template.Options{Syntax: syntax}, e)
	require.NoError(t, err, "template %q with %q", text, e)
	return out
}

// substitute replaces text in every string of a decoded document. Applied to a
// parsed template, it gives what the output has to mean.
func substitute(document any, r *strings.Replacer) any {
	switch d := document.(type) {
	case string:
		return r.Replace(d)
	case []any:
		out := []any{}
		for _, item := range d {
			out = append(out, substitute(item, r))
		}
		return out
	case []map[string]any:
		out := []map[string]any{}
		for _, item := range d {
			out = append(out, substitute(item, r).(map[string]any))
		}
		return out
	case map[string]any:
		out := map[string]any{}
		for key, item := range d {
			out[r.Replace(key)] = substitute(item, r)
		}
		return out
	}
	return document
}

// A reader decodes a file without the code under test or its YAML library.
type reader func(text string) (any, error)

func readJSON(text string) (document any, err error) {
	err = json.Unmarshal([]byte(text), &document)
	return document, err
}

// requireValuesStayValues checks a template of ${A} and ${B} against a reader.
func requireValuesStayValues(t *testing.T, text string, syntax template.Syntax, read reader) {
	t.Helper()
	parsed, err := read(strings.NewReplacer("${A}", "wordA", "${B}", "wordB", "\ufeff", "").Replace(text))
	require.NoError(t, err, "template %q", text)
	tpl, err := template.Parse([]byte(text), template.Options{Syntax: syntax})
	require.NoError(t, err, "template %q", text)

	values := awkward.Values(50)
	for i, a := range values {
		for _, b := range []string{"plain", values[(i*7+3)%len(values)]} {
			out, err := tpl.Execute(env{"A": a, "B": b}.lookUp, nil)
			context := fmt.Sprintf("template %q, A=%q, B=%q, output %q", text, a, b, out)
			require.NoError(t, err, context)
			got, err := read(string(out))
			require.NoError(t, err, context)
			require.Equal(t, substitute(parsed, strings.NewReplacer("wordA", a, "wordB", b)), got, context)
		}
	}
}
