package template_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/content/template"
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

// awkwardValues returns text that means something in one format or another,
// and then n seeded mixtures of it.
func awkwardValues(n int) []string {
	atoms := []string{
		"", "a", "word", " ", "  ", "\t", "\n", "\n\n", "\r", "\r\n", "two\nlines", "end\n", "a\n  b\n\nc", "a\n\tb",
		"a: b #c", ">x", `\C`, "0123", "null", "${P}", "${", "$${", "$x", "$(x)", "`x`", "12345", "1.10", "1e3", "0x1F", "1:30",
		"no", "on", "true", "~", "2001-01-01", "<<", "=", "'", "''", `"`, `\`, `\\`, `\n`, `\u0041`, "#", " #", "!", "!!int",
		"&a", "*a", "*", "%", "%41", "+", "@", "/", "?", "? ", "- ", ": ", ":", ",", "[", "]", "{", "}", "|", "---", "\n---\n", "\n...\n",
		"<", "&amp;", "]]>", "\x00", "\x01", "\x1b", "\f", "\x7f", "\u0085", "\u00a0", "\u2028", "\u2029", "\ufeff", "\ufffd", "\uffff",
		"é", "日本語", "😀",
	}
	random := rand.New(rand.NewPCG(1, 2))
	values := atoms
	for range n {
		var b strings.Builder
		for range 2 + random.IntN(4) {
			b.WriteString(atoms[random.IntN(len(atoms))])
		}
		values = append(values, b.String())
	}
	return values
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

	values := awkwardValues(50)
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
