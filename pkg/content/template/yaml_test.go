package template_test

import (
	"errors"
	"io"
	"strings"
	"testing"

	goccy "github.com/goccy/go-yaml"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sigs "sigs.k8s.io/yaml"

	"github.com/keymount/keymount/pkg/content/template"
)

func readYAML12(text string) (any, error) {
	documents := []any{}
	for decoder := goccy.NewDecoder(strings.NewReader(text)); ; {
		var document any
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		documents = append(documents, document)
	}
}

// readYAML11 reads the first document only.
func readYAML11(text string) (document any, err error) {
	err = sigs.UnmarshalStrict([]byte(text), &document)
	return document, err
}

func yamlPositions() map[string]string {
	return map[string]string{
		"plain":                "password: ${A}\nnext: 1\n",
		"plain at the end":     "password: ${A}",
		"plain amid text":      "url: x://${A}:${B}@h/it's\\\"é\" # note\nnext: 1\n",
		"plain adjacent":       "- ${A}${B}\n- 0${A}\n",
		"plain over lines":     "a: one\n  ${A} two\n\n  ${B}\n  three\nnext: 1\n",
		"root":                 "${A}\n",
		"single":               "é: 'it''s ${A} \\ ''${B}''' # note\n",
		"single alone":         "a: '${A}'\n",
		"single over lines":    "a: 'one ${A}\n  ${B}\n\n  it''s'\nnext: 1\n",
		"double":               `a: "\t\"${A}\\${B}\u00e9\""` + "\n",
		"double over lines":    "a: \"one ${A}\n  ${B}\n  two\"\nnext: 1\n",
		"literal":              "a: |\n  ${A}\nnext: 1\n",
		"literal stripped":     "a: |- # note\n  ${A}\n\n# note\nnext: 1\n",
		"literal kept":         "a: |+\n  x ${A}\n\nnext: 1\n",
		"literal amid text":    "top:\n  - a: |\n      one\n        k=${A};\n      ${B}\n      # text\n    next: 1\n",
		"literal indicator":    "a: |2\n    ${A}\n  two ${B}\nnext: 1\n",
		"folded":               "a: >\n  ${A}\nnext: 1\n",
		"folded amid text":     "a: >- # note\n  one\n  ${A}\n  two ${B}\n\n    three\nnext: 1\n",
		"key":                  "${A}: 1\nother: ${B}\n",
		"key amid text":        "- k-${A}: 1\n  'q${B}': 2\n",
		"explicit key":         "? ${A}\n: ${B}\n",
		"flow sequence":        "a: [${A}, x ${B},'${A}',\"${B}\"]\n",
		"flow mapping":         "a: {a: ${A}, k${B}: [${A}]}\n",
		"flow over lines":      "a: [\n  ${A}, # note\n  ${B}\n  ]\n",
		"anchor":               "a: &x ${A}\nb: *x\nc: &y\n  d: '${B}'\ne: *y\n",
		"tag":                  "a: !!str ${A}\nb: &x !!str '${B}'\n",
		"anchor on a block":    "a: &x |\n  x ${A} x\nb: *x\n",
		"merge":                "a: &x {p: ${A}}\nb:\n  <<: *x\n  q: ${B}\n",
		"comments":             "# ${A}\na: ${A} # ${B}\n# ${B}\n",
		"documents":            "---\na: ${A}\n---\n- ${B}\n- '${A}'\n",
		"byte order mark":      "\ufeffa: '${A}'\nb: ${B}\n",
		"indicators in a key":  "\"a | #b\": |\n  x ${A} x\n",
		"sequence in a column": "a:\n- ${A}\n- - |\n    x ${B} x\n",
	}
}

func TestYAMLValuesStayValues(t *testing.T) {
	for name, text := range yamlPositions() {
		t.Run(name, func(t *testing.T) {
			requireValuesStayValues(t, text, template.YAML, readYAML12)
			requireValuesStayValues(t, text, template.YAML, readYAML11)
			requireValuesStayValues(t, strings.ReplaceAll(text, "\n", "\r\n"), template.YAML, readYAML11)
		})
	}
}

func TestYAMLSpelling(t *testing.T) {
	vars := env{"A": "it's", "PEM": "one\ntwo", "END": "x\n", "N": "-80", "T": "True", "R": "b: [1]"}
	for text, want := range map[string]string{
		"# top\r\n\r\nz:   ${A}   # why\r\na: [ 1,2 ]\r\n": "# top\r\n\r\nz:   \"it's\"   # why\r\na: [ 1,2 ]\r\n",
		"a: '${A}'\nb: \"\\x41${A}\"":                      "a: \"it's\"\nb: \"Ait's\"",
		"a: |\n    ${PEM}\n\nb: |\n  x\n":                  "a: \"one\\ntwo\\n\"\n\nb: |\n  x\n",
		"a: >\r\n  x\r\n  ${A}\r\n":                        "a: \"x it's\\n\"\r\n",
		"a: |- # ${WHY}\n  ${END}\n\n# c\nb: 1\n":          "a: \"x\\n\" # ${WHY}\n\n# c\nb: 1\n",
		"a: |-\n  ${END}\n  \t\nb: 1\n":                    "a: \"x\\n\\n\\t\"\nb: 1\n",
		"a: &x # c\n  !!str\n  ${A}\n":                     "a: &x # c\n  !!str\n  \"it's\"\n",
		"a:\n|-\n  ${END}\n":                               "a:\n \"x\\n\"\n",
		"a: ${A}\n \t# c\n":                                "a: \"it's\"\n# c\n",
		"a: !vault ${A}":                                   `a: !vault "it's"`,
		"a: !!binary ${A|base64}":                          `a: !!binary "aXQncw=="`,
		"a: [${N|int}, ${T|bool}, !!int ${U:-7|int}]":      "a: [-80, true, !!int 7]",
		"a: {${R|raw}}\nc: \"${A|raw}\"":                   "a: {b: [1]}\nc: \"it's\"",
		"a: ${A}\n${R|raw}\nc: 1\n":                        "a: \"it's\"\nb: [1]\nc: 1\n",
		"# ${GONE} ${...} ${ ${R|raw}\na: ${A} # ${A}":     "# ${GONE} ${...} ${ ${R|raw}\na: \"it's\" # ${A}",
		"a: $${A} $b ${A}":                                 `a: "${A} $b it's"`,
		"%YAML 1.2\n---\na: ${A}\n...\n":                   "%YAML 1.2\n---\na: \"it's\"\n...\n",
		"a: {x: 1}\nb: {${A}: 1}\nc: {${A}: 2}":            "a: {x: 1}\nb: {\"it's\": 1}\nc: {\"it's\": 2}",
	} {
		assert.Equal(t, want, mustRender(t, text, template.YAML, vars), "template %q", text)
	}
}

func TestYAMLCommentsUseNoVariables(t *testing.T) {
	tpl, err := template.Parse([]byte("# old: ${OLD}\nnew: ${NEW} # ${OLD}\n"), template.Options{Syntax: template.YAML})
	require.NoError(t, err)
	assert.Equal(t, []string{"NEW"}, tpl.Names())
}

func TestYAMLKeyLength(t *testing.T) {
	const text = "a: 1\n&x ${A} : 2\n"
	longest := strings.Repeat("k", 1024-len(`&x "" `))
	got, err := readYAML11(mustRender(t, text, template.YAML, env{"A": longest}))
	require.NoError(t, err)
	assert.Contains(t, got, longest)

	_, err = render(text, template.Options{Syntax: template.YAML}, env{"A": longest + "k"})
	assert.ErrorContains(t, err, `line 2, column 4: variable "A" makes this key longer`)
}
