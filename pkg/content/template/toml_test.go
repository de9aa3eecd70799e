package template_test

import (
	"strings"
	"testing"

	"github.com/BurntSushi/toml"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/content/template"
	"github.com/keymount/keymount/test/awkward"
)

// readTOML uses another library than the package does.
func readTOML(text string) (any, error) {
	document := map[string]any{}
	_, err := toml.Decode(text, &document)
	return document, err
}

func tomlPositions() map[string]string {
	return map[string]string{
		"basic":              "p = \"${A}\"\nnext = 1\n",
		"basic amid escapes": `p = "\t\"${A}\\${B}\u00e9\U0001F600\b" # note`,
		"literal":            `p = 'C:\${A}\"${B}'`,
		"multi-line":         "p = \"\"\"\n${A}\n  \"\"${B}\"\"\"\"\"\nnext = 1\n",
		"multi-line joined":  "p = \"\"\"x \\\n   ${A}\\\n ${B}\"\"\"\n",
		"multi-line literal": "p = '''\n${A}\\n\n''${B}'''''\n",
		"array":              "p = [\n  \"${A}\", # ${B}\n  ['${B}', 1.5],\n]\n",
		"inline table":       `p = {a = "${A}", "k${B}" = {"${A}" = true}}`,
		"key":                "\"${A}\" = 1\nother = '${B}'\n",
		"literal key":        "'k${A}'.x = 1\n'k${A}'.y = 2\n",
		"dotted key":         `p . "${A}" . 'q${B}' = 1979-05-27`,
		"table":              "[p.\"${A}\"]\nx = \"${B}\"\n[p.\"${A}\".inner]\n\"${B}\" = 2\n",
		"array of tables":    "[[\"t${A}\"]]\n\"${A}\" = 1\n[[\"t${A}\"]]\n\"${B}\" = 2\n",
		"comments":           "# ${A}\np = \"${A}\" # ${B}\n",
		"byte order mark":    "\ufeffp = '${A}'\n",
	}
}

func TestTOMLValuesStayValues(t *testing.T) {
	for name, text := range tomlPositions() {
		t.Run(name, func(t *testing.T) {
			requireValuesStayValues(t, text, template.TOML, readTOML)
			// Line endings change no value.
			vars := env{"A": "a\r\nb", "B": "c"}
			crlf := mustRender(t, strings.ReplaceAll(text, "\n", "\r\n"), template.TOML, vars)
			assert.Equal(t, mustRender(t, text, template.TOML, vars), strings.ReplaceAll(crlf, "\r\n", "\n"))
		})
	}
}

// Without quotes, a value is refused or gives what it would as plain text.
func TestTOMLWithoutQuotes(t *testing.T) {
	values := append(awkward.Values(200), "5432", "-1_000", "0o17", "6.02e23", "-inf", "false", "1 # x", "1\nb = 2", "1e999", "9223372036854775808", "[1]", `"x"`, "12:99")
	for text, least := range map[string]int{"p = ${A}\n": 10, "p = [${A}, {q = ${A}}]\n": 10, "${A} = 1\n": 15, "[p.k-${A}]\n": 15} {
		accepted := 0
		for _, v := range values {
			out, err := render(text, template.Options{Syntax: template.TOML}, env{"A": v})
			if err != nil {
				require.ErrorContains(t, err, "in double quotes")
				continue
			}
			accepted++
			require.Equal(t, strings.ReplaceAll(text, "${A}", v), out)
			document, err := readTOML(out)
			require.NoError(t, err, out)
			require.Len(t, document, 1, out)
		}
		assert.GreaterOrEqual(t, accepted, least, text)
	}
}

func TestTOMLJSONFilterIsNotEscapedTwice(t *testing.T) {
	for _, v := range awkward.Values(50) {
		got, err := readTOML(mustRender(t, "p = ${A|json}", template.TOML, env{"A": v}))
		require.NoError(t, err)
		require.Equal(t, map[string]any{"p": v}, got)
	}
}

func TestTOMLSpelling(t *testing.T) {
	vars := env{"A": `a2U\c`, "N": "80", "T": "True", "R": "b = [1]", "K": "a.b"}
	for text, want := range map[string]string{
		"# ${GONE}\r\np   = '${A}' # why\r\nq = 'x'": "# ${GONE}\r\np   = \"a2U\\\\c\" # why\r\nq = 'x'",
		"p = [${N}, ${N|int}, ${T|bool}, '${N}']":    `p = [80, 80, true, "80"]`,
		"[${K|raw}]\n\t${R|raw}\nc = {d = ${N|raw}}": "[a.b]\n\tb = [1]\nc = {d = 80}",
		"p = '''\n${R|raw}\n'''":                     "p = '''\nb = [1]\n'''",
	} {
		assert.Equal(t, want, mustRender(t, text, template.TOML, vars), "template %q", text)
	}
}

func TestRandomTOMLLayouts(t *testing.T) {
	checkRandomLayouts(t, template.TOML, readTOML, []string{
		`k="${A}"`, "l='${A}'", `m="""${A}`, "n='''", `"${A}"=`, `["${A}"]`, "[[t]]", "${A}", "a", " ", "\n", "\n", "\n", "\"\"\"\n", "'''\n", `"`, "'", "\\\n", "#", ".", "1",
	}, 500)
}

func FuzzTOML(f *testing.F) {
	for _, text := range tomlPositions() {
		f.Add(strings.ReplaceAll(text, "${B}", "${A}"), "a'\"\\\n b")
	}
	f.Fuzz(func(t *testing.T, text, v string) {
		// This reader keeps CRLF in strings, and NaN equals nothing.
		if !strings.Contains(text, "\r") && !strings.Contains(text, "nan") {
			checkMeaning(t, template.TOML, readTOML, text, v)
		}
	})
}
