package render_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/keymount/keymount/pkg/content/render"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/test/pki"
)

func TestCheck(t *testing.T) {
	values := data(
		"json", "{\r\n\"a\": [1]}\r\n", "yaml", "\ufeffa: 1\r\n---\r\n- b\r\n", "pem", pki.Windows(pki.Bundle(2)), "empty", "",
		"comma", "{\n\"a\": \"hunter\",\n}", "mark", "\ufeff{}", "latin", "\"hunter\xe9\"", "alias", "a: 1\nb: *hunter\n", "colon", "a: 1\n---\nb: hunter: c\n",
		"cut", pki.Bundle(1)[:200], "dense", "["+strings.Repeat("1,", 200_000)+"1]", "quote", `hunter"`,
	)
	in := render.Inputs{Objects: objects{secret("s"): values}}
	item := func(key, check string) string {
		return "- secret: {name: s, items: [{key: " + key + ", path: f, check: " + check + "}]}"
	}
	for _, c := range [][2]string{{"json", "json"}, {"json", "yaml"}, {"yaml", "yaml"}, {"empty", "yaml"}, {"pem", "pem"}, {"dense", "json"}} {
		assert.Equal(t, files{"f": string(values[c[0]])}, contents(mustRender(t, sources(item(c[0], c[1])), binding(), in)), c)
	}
	assert.Empty(t, mustRender(t, sources(item("gone", "json, optional: true")), binding(), in).Files)

	checkFailures(t, in, map[string]failure{
		"comma":      {item("comma", "json"), fault.Invalid, `items[0] (line 1): check json: key "comma" of Secret "ns/s" is not valid JSON at line 3`},
		"empty JSON": {item("empty", "json"), fault.Invalid, "not valid JSON at line 1"},
		"mark":       {item("mark", "json"), fault.Invalid, "byte order mark"},
		"latin":      {item("latin", "json"), fault.Invalid, "not UTF-8"},
		"alias":      {item("alias", "yaml"), fault.Invalid, "not valid YAML near line 2"},
		"colon":      {item("colon", "yaml"), fault.Invalid, "not valid YAML near line 3"},
		"dense":      {item("dense", "yaml"), fault.Limit, "cannot be checked"},
		"cut":        {item("cut", "pem"), fault.Invalid, "damaged PEM block at line 2"},
		"empty PEM":  {item("empty", "pem"), fault.Invalid, "has no PEM block"},
		"composed": {`- file: {path: f, check: json, template: '"${quote}"', envFrom: [{secretRef: {name: s}}]}`,
			fault.Invalid, `check json: the file "f" is not valid JSON`},
	})
}

func TestUpperNames(t *testing.T) {
	in := render.Inputs{Objects: objects{secret("s"): data("foo-bar", "1", "db.Host", "2"), secret("clash"): data("a-b", "hunter", "A.B", "hunter")}}
	for text, want := range map[string]string{
		"format: dotenv, envFrom: [{names: upper, secretRef: {name: s}}]":                         "DB_HOST='2'\nFOO_BAR='1'\n",
		"template: '${my_FOO_BAR}', envFrom: [{names: upper, prefix: my_, secretRef: {name: s}}]": "1",
	} {
		assert.Equal(t, files{"f": want}, contents(mustRender(t, sources("- file: {path: f, "+text+"}"), binding(), in)), text)
	}
	checkFailures(t, in, map[string]failure{"clash": {"- file: {path: f, format: dotenv, envFrom: [{names: upper, secretRef: {name: clash}}]}",
		fault.Collision, `names: upper makes A_B of both "A.B" and "a-b" in Secret "ns/clash"`}})
}
