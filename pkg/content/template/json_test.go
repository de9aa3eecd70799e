package template_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/content/template"
	"github.com/keymount/keymount/test/awkward"
)

func TestJSONValuesStayValues(t *testing.T) {
	for _, text := range []string{
		`"${A}"`,
		"\ufeff{\r\n\t\"a\": \"${A}\"\r\n}\r\n",
		`{"a": "\"${A}\\", "b": ["\\${B}\u00e9${A}", 1.50, null, {}]}`,
		`{"${A}": {"k${B}": "${A}${B}", "fixed": true}}`,
	} {
		requireValuesStayValues(t, text, template.JSON, readJSON)
	}
}

func TestJSONBareValuesAreStrings(t *testing.T) {
	for _, v := range awkward.Values(200) {
		got, err := readJSON(mustRender(t, `{"q\"": ${A}, "l": [${A},{${A}:${A}}]}`, template.JSON, env{"A": v}))
		require.NoError(t, err)
		require.Equal(t, map[string]any{`q"`: v, "l": []any{v, map[string]any{v: v}}}, got)
	}
}

func TestJSONSpelling(t *testing.T) {
	const text = "{ \"z\" : ${N|int},\r\n\t\"n\":1.50e999, \"b\": ${T|bool}, \"r\": ${R|raw}, \"s\": \"\\/${N}${N|raw}$${N}\" }\n"
	want := strings.NewReplacer("$${N}", "${N}", "${N|int}", "80", "${T|bool}", "false", "${R|raw}", `{"a": 1}`, "${N}", "80", "${N|raw}", "80").Replace(text)
	assert.Equal(t, want, mustRender(t, text, template.JSON, env{"N": "80", "T": "false", "R": `{"a": 1}`}))
}
