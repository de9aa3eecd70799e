package template_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/content/template"
	"github.com/keymount/keymount/pkg/fault"
)

func TestText(t *testing.T) {
	vars := env{"A": "a b", "EMPTY": "", "tls.key-1": "${A}\xff\n"}
	for text, want := range map[string]string{
		"":                                  "",
		"$A $ $$ {A} $${A} $${":             "$A $ $$ {A} ${A} ${",
		"${A}${EMPTY}${tls.key-1}":          "a b${A}\xff\n",
		"${A:-x} ${EMPTY:-x} ${UNSET:-x}":   "a b x x",
		"[${UNSET:-}${UNSET:- }]":           "[ ]",
		"${UNSET:-x://y:-z}":                "x://y:-z",
		"${A:-c d|url} ${UNSET:-c d|url}":   "a%20b c%20d",
		"${ A } ${ UNSET:-c d | url | url}": "a b c%2520d",
		"# ${A}":                            "# a b",
		"\ufeffx=${A}\r\n\xff":              "x=a b\r\n\xff",
	} {
		assert.Equal(t, want, mustRender(t, text, template.Text, vars), "template %q", text)
	}
}

func TestLineBreaksInText(t *testing.T) {
	vars := env{"LINES": "a\nb", "CR": "a\rb", "END": "a\n", "CRLF": "a\r\n", "TWO": "a\n\n", "A": "x"}
	for text, want := range map[string]string{
		"<ca>\n${LINES}\n</ca>":       "<ca>\na\nb\n</ca>",
		"k:\r\n  ${END}${LINES} \r\n": "k:\r\n  a\na\nb \r\n",
		"k=${END}\nl=${A}${CRLF}":     "k=a\n\nl=xa\r\n",
		"k=${END|trim};":              "k=a;",
		"k=${LINES|raw};":             "k=a\nb;",
		"k=${LINES|indent 0};":        "k=a\nb;",
		"k=${LINES|shell};":           "k='a\nb';",
		"k=${LINES|url}${LINES|json}": `k=a%0Ab"a\nb"`,
	} {
		assert.Equal(t, want, mustRender(t, text, template.Text, vars), "template %q", text)
	}
	for _, text := range []string{
		"bob:{PLAIN}${LINES}\n", "k=${CR}", "k=${TWO}", "${LINES}:x", "k=${END};", "k=${END}${A}", "${LINES}${A};", "${A}:${A}${LINES}",
		"${LINES}\nk=${LINES}", "k=${LINES|trim}", "k=${LINES|base64|unbase64}", "$${${LINES}",
	} {
		_, err := render(text, template.Options{}, vars)
		assert.ErrorContains(t, err, "holds a line break", "template %q", text)
	}
}

func TestDelimiters(t *testing.T) {
	for _, c := range []struct {
		options    template.Options
		text, want string
	}{
		{template.Options{Open: "<%", Close: "%>"}, "${A} $${A} $<%A%> <<% U:-{} %>>", "${A} $${A} $1 <{}>"},
		{template.Options{Open: "@", Close: "@"}, "@A@@A|shell@", "1'1'"},
		{template.Options{Open: "[[", Close: "]]", Syntax: template.YAML}, "a: [[[A]]]\nb: ${A}", "a: [\"1\"]\nb: ${A}"},
		{template.Options{Open: "{{", Close: "}}", Syntax: template.JSON}, `{{{A}}: {{ A | int }}}`, `{"1": 1}`},
	} {
		got, err := render(c.text, c.options, env{"A": "1"})
		require.NoError(t, err)
		assert.Equal(t, c.want, got)
	}
}

func TestBadOptions(t *testing.T) {
	for _, o := range []template.Options{{Syntax: "ini"}, {Open: "<\n"}, {Close: " "}, {Open: strings.Repeat("<", 17)}} {
		_, err := template.Parse(nil, o)
		assert.Equal(t, fault.Invalid, fault.ReasonOf(err), "%+v", o)
	}
}

func TestSyntaxFor(t *testing.T) {
	for path, want := range map[string]template.Syntax{
		"a.properties": template.Properties, "Cargo.TOML": template.TOML,
		"a/values.yaml": template.YAML, "A.YML": template.YAML, "c.json": template.JSON, "d.json/yaml": template.Text, "e.yaml.txt": template.Text,
	} {
		assert.Equal(t, want, template.SyntaxFor(path), path)
	}
}

func TestNames(t *testing.T) {
	tpl, err := template.Parse([]byte("${B} ${A|url} $${C} ${B:-x} ${A}"), template.Options{})
	require.NoError(t, err)
	assert.Equal(t, []string{"A", "B"}, tpl.Names())
}

func TestConcurrentUse(t *testing.T) {
	tpl, err := template.Parse([]byte("${A|trim}: '${A}'"), template.Options{Syntax: template.YAML})
	require.NoError(t, err)
	var group sync.WaitGroup
	for _, v := range []string{"a", "b", "c", "d"} {
		group.Go(func() {
			out, err := tpl.Execute(env{"A": v}.lookUp, nil)
			assert.NoError(t, err)
			assert.Equal(t, `"`+v+`": "`+v+`"`, string(out))
		})
	}
	group.Wait()
}

// Every value here holds "hunter", and every word of a template holds "priv".
func TestRefusals(t *testing.T) {
	const text, yaml, json, toml, props = template.Text, template.YAML, template.JSON, template.TOML, template.Properties
	vars := env{"privA": "hunter", "privB": "hunter", "privBin": "hunter\xff\x00", "privLines": "hunter\nhunter", "privJSON": `{"hunter": "hunter"}`}
	for _, c := range []struct {
		syntax            template.Syntax
		text, where, want string
	}{
		{text, "priv\r\né ${privU}", "line 2, column 3", `variable "privU" is not defined`},
		{text, "\ufeff${privU|url}", "line 1, column 1", "is not defined"},
		{text, "${privA\n}", "line 1, column 1", "not closed"},
		{text, "${privA:-${privB}}", "line 1, column 1", "holds another one"},
		{text, "${privA:-{}}", "line 1, column 1", "cannot hold braces"},
		{text, "${}", "line 1, column 1", "NAME matches"},
		{text, "${privA:?priv}", "line 1, column 1", "NAME matches"},
		{text, "${privA|priv}", "line 1, column 1", `"priv" is none of url`},
		{text, "${privA|}", "line 1, column 1", `"" is none of url`},
		{text, "${privA|url:-hunter}", "line 1, column 1", "default goes before"},
		{text, "${privA|url priv}", "line 1, column 1", "takes no argument"},
		{text, "${privA|indent}", "line 1, column 1", "from 0 to 128"},
		{text, "${privA|indent 999999999}", "line 1, column 1", "from 0 to 128"},
		{text, "${privA|int}", "line 1, column 1", "int is for YAML, JSON and TOML"},
		{text, "priv:${privLines}", "line 1, column 6", `variable "privLines" holds a line break`},
		{text, "${privA|field}", "line 1, column 1", "field needs names"},
		{text, "${privA|field priv..a}", "line 1, column 1", "field needs names"},
		{text, "${privA|field priv}", "line 1, column 1", `field: variable "privA" is not JSON`},
		{text, "${privJSON|field priv}", "line 1, column 1", `variable "privJSON" has no field "priv"`},
		{text, "${privA" + strings.Repeat("|base64", 17) + "}", "line 1, column 1", "at most 16 filters"},
		{text, "${privA|unbase64}", "line 1, column 1", `unbase64: variable "privA" is not padded`},
		{text, "${privBin|json}", "line 1, column 1", `json: variable "privBin" is not UTF-8`},
		{text, "\xff\xfe$\x00{\x00", "line 1, column 1", "UTF-16"},

		{yaml, "priv: ${privBin}", "line 1, column 7", `variable "privBin" is not UTF-8`},
		{yaml, "priv: ${privA|int}", "line 1, column 7", `int: variable "privA" is not a 64-bit`},
		{yaml, "priv: ${privA|json}", "line 1, column 7", "json is for text"},
		{yaml, "priv: ${privA|raw|url}", "line 1, column 7", "raw must come last"},
		{yaml, "priv: 1\n${privA|raw|url}\n", "line 2, column 1", "raw must come last"},
		{yaml, "priv: '${privA|int}'", "line 1, column 8", "is inside a string"},
		{yaml, "priv: ${privA|int}s", "line 1, column 7", "is inside a string"},
		{yaml, "${privA|bool}: 1", "line 1, column 1", "is in a key"},
		{yaml, "priv: ${privA|raw}${privB}", "line 1, column 19", "shares a scalar"},
		{yaml, "priv: !!int ${privA}", "line 1, column 13", "follows a tag"},
		{yaml, "priv: !!binary ${privA}", "line 1, column 16", "follows a tag"},
		{yaml, "priv: ! ${privA}", "line 1, column 9", "follows a tag"},
		{yaml, "priv: &a:${privA}", "line 1, column 10", "read differently"},
		{yaml, "priv: &${privA} 1", "line 1, column 8", "part of a tag or an anchor"},
		{yaml, "priv: !${privA} 1", "line 1, column 8", "part of a tag or an anchor"},
		{yaml, "${privA}: 1\n${privB}: 2", "line 2, column 1", `variable "privB" makes this key equal`},
		{yaml, "{${privU:-priv}: 1, 'priv': 2}", "line 1, column 2", "makes this key equal"},
		{yaml, "a: &priv {b: 1}\nc: {<<: *priv, ${privA}: 2}", "line 2, column 16", "beside a merge"},
		{yaml, "a: &priv {${privA}: 1}\nc: {<<: [*priv], b: 2}", "line 1, column 11", "beside a merge"},
		{yaml, "a: &priv b\nc: {*priv : 1, ${privA}: 2}", "line 2, column 16", "an alias key"},
		{yaml, "a: &priv ${privA}\n*priv : 1", "line 2", "write the key as a string"},
		{yaml, "? [${privA}]\n: 1", "line 1", "write the key as a string"},
		{yaml, "priv: 1\n${privA}\nb: 2", "line 2", "not valid YAML: could not find expected ':'"},
		{yaml, "a: 1\npriv: \"\\${privA}\"", "line 2", "not valid YAML"},
		{yaml, "a: ${privA}\nb: *priv", "line 2", "an alias has no anchor"},
		{yaml, "a: *${privA}", "line 1", "not valid YAML: an alias has no anchor"},
		{yaml, "a: [${privA]\n", "line 1, column 5", "not closed"},
		{yaml, "a: ${privA} # \u2028", "line 1, column 15", "control character"},
		{yaml, "a: ${privA} \xff", "line 1, column 13", "not UTF-8"},

		{json, `{"priv": "${privBin}"}`, "line 1, column 11", `variable "privBin" is not UTF-8`},
		{json, `{"priv": "${privA|int}"}`, "line 1, column 11", "is inside a string"},
		{json, `{${privA|int}: 1}`, "line 1, column 2", "is in a key"},
		{json, `{"${privA}": 1, ${privB}: 2}`, "line 1, column 17", "makes this key equal"},
		{json, `[{"\u0070riv": 1, ${privU:-priv}: 2}]`, "line 1, column 19", "makes this key equal"},
		{json, "[${privA},\n ${privA}priv]", "line 2, column 10", "not valid JSON"},
		{json, `[${privA}${privB}]`, "line 1, column 10", "not valid JSON"},
		{json, `["$${", priv, ${privA}]`, "line 1, column 9", "not valid JSON"},
		{json, `["\${privA}"]`, "line 1, column 4", "not valid JSON"},
		{json, `[${privA}`, "line 1", "not valid JSON"},
		{json, `["${priv A}"]`, "line 1, column 3", "NAME matches"},

		{toml, `priv = "${privBin}"`, "line 1, column 9", `variable "privBin" is not UTF-8`},
		{toml, `priv = ${privA}`, "line 1, column 8", "put the placeholder in double quotes"},
		{toml, `priv = ${privA|shell}`, "line 1, column 8", "put the placeholder in double quotes"},
		{toml, `priv = ${privA}000`, "line 1, column 8", "part of a value without quotes"},
		{toml, `priv = "${privA|int}"`, "line 1, column 9", "is inside a string"},
		{toml, `priv = "${privA|pgpass}"`, "line 1, column 9", "pgpass is for text"},
		{toml, `priv = "${privA|raw}${privB}"`, "line 1, column 21", "shares a scalar"},
		{toml, `priv = "\u004${privA}"`, "line 1, column 8", "part of an escape"},
		{toml, `priv = "\${privA}"`, "line 1, column 9", "not valid TOML"},
		{toml, "priv = 1\r\n${privA}\r\n", "line 2, column 9", "not valid TOML"},
		{toml, "priv = [${privA},", "line 1", "not valid TOML"},
		{toml, "priv =\u00a0${privA}", "line 1, column 7", "unexpected character U+00A0"},
		{toml, "priv = ${privA", "line 1, column 8", "not closed"},
		{toml, `[a.${privU:-priv.b}]`, "line 1, column 4", "does not fit a key without quotes"},
		{toml, "[\"${privLines}\"]\n[${privLines}.a]", "line 2, column 2", "does not fit a key without quotes"},
		{toml, "[a.${privA}]\n[b]\n[a.'${privB}']", "line 3, column 5", "makes this key equal"},
		{toml, "a.priv.b = 1\n[a.${privU:-priv}.c]", "line 2, column 4", "makes this key equal"},
		{toml, "a = [{priv = 1, ${privU:-priv} = 2}]", "line 1, column 17", "makes this key equal"},

		{props, "priv=${privBin}", "line 1, column 6", `variable "privBin" is not UTF-8`},
		{props, "priv=${privA|pgpass}", "line 1, column 6", "pgpass is for text"},
		{props, "priv=${privA|json}", "line 1, column 6", "json is for text"},
		{props, "priv=${privA|int}", "line 1, column 6", "int is for YAML"},
		{props, `priv=C:\${privA}`, "line 1, column 9", "double the backslash"},
		{props, `priv=\u00${privA}`, "line 1, column 10", "double the backslash"},
		{props, "priv=1\n${privA}\n", "line 2, column 1", "if the value holds whole settings"},
		{props, "\\u0070r\\\n  \\iv=1\n${privU:-priv}=2", "line 3, column 1", "makes this key equal"},
		{props, "${privU:-} priv", "line 1, column 1", "makes this key empty"},
		{props, "${privU:-#}priv=1", "line 1, column 1", "like a comment"},
	} {
		t.Run(c.text, func(t *testing.T) {
			_, open := render(c.text, template.Options{Syntax: c.syntax}, vars)
			_, confidential := render(c.text, template.Options{Syntax: c.syntax, Confidential: true}, vars)
			for _, err := range []error{open, confidential} {
				require.ErrorContains(t, err, c.where)
				assert.Equal(t, fault.Invalid, fault.ReasonOf(err))
				assert.NotContains(t, err.Error(), "hunter")
			}
			require.ErrorContains(t, open, c.want)
			assert.NotRegexp(t, `priv|\b(url|indent|unbase64|json|int|bool|field|pgpass)\b|raw must`, confidential.Error())
		})
	}
}
