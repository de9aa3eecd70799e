package template_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/content/template"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/test/awkward"
)

func TestField(t *testing.T) {
	vars := env{"J": "\ufeff {\r\n" + `"db": {"port": 5432, "big": 1.50e999, "tls": true, "pass word": "a\"\u00e9\ud83d\ude00\uFFFD", "empty": ""},
		"auths": {"ghcr.io": {"auth": "YTpi"}}, "hosts": [ "a" , {"0": "b"} ], "inner": "{\"x\": \"y\"}"}` + "\n"}
	for filters, want := range map[string]string{
		"field db.port": "5432", "field db.big": "1.50e999", "field db.tls": "true", "field db.empty": "",
		" field  db.pass word ":              "a\"é😀\uFFFD",
		`field auths.ghcr\.io.auth|unbase64`: "a:b",
		"field hosts.0":                      "a", "field hosts.1.0": "b", "field hosts": `[ "a" , {"0": "b"} ]`,
		"field inner|field x": "y",
	} {
		assert.Equal(t, want, mustRender(t, "${J|"+filters+"}", template.Text, vars), filters)
	}
	assert.Equal(t, `{a: 5432, b: "5432"}`, mustRender(t, "{a: ${J|field db.port|int}, b: ${J|field db.port}}", template.YAML, vars))
}

func TestFieldRefusals(t *testing.T) {
	for value, want := range map[string]string{
		"":                             "is not JSON",
		`{"a": {"b": "hunter"}} x`:     "is not JSON",
		"{\"a\": {\"b\": \"\xff\"}}":   "is not JSON",
		`"hunter"`:                     `has no field "a"`,
		`{"a": "hunter"}`:              `has no field "b"`,
		`{"a": {"B": "hunter"}}`:       `has no field "b"`,
		`{"a": {"b": null}}`:           `has null in the field "b"`,
		`{"a": {"b": 1, "\u0062": 2}}`: `has the field "b" twice`,
		`{"a": {"b": "hunter\ud83d"}}`: "half a surrogate pair",
	} {
		_, err := render("${J|field a.b}", template.Options{}, env{"J": value})
		require.ErrorContains(t, err, want, value)
		assert.Equal(t, fault.Invalid, fault.ReasonOf(err))
		assert.NotContains(t, err.Error(), "hunter")
	}
}

func TestFieldsOfOneValueReadItOnce(t *testing.T) {
	value := []byte(`{"a": {` + repeat(`"k%d": "`+strings.Repeat("x", 90)+`", `, 5000) + `"": 0}}`)
	tpl, err := template.Parse([]byte(repeat("${J|field a.k%d}", 5000)), template.Options{})
	require.NoError(t, err)
	vars, asked := func(string) ([]byte, bool) { return value, true }, 0
	out, err := tpl.Execute(vars, func(n int) error { asked += n; return nil })
	require.NoError(t, err)
	assert.Len(t, out, 5000*90)
	assert.Less(t, asked, 25*len(value))

	full := fault.Errorf(fault.Limit, "full")
	_, err = tpl.Execute(vars, func(int) error { return full })
	assert.ErrorIs(t, err, full)
}

func TestFieldGivesTheExactString(t *testing.T) {
	for _, v := range awkward.Values(200) {
		document, err := json.Marshal(map[string]any{"a": []string{"other", v}})
		require.NoError(t, err)
		require.Equal(t, v, mustRender(t, "${J|field a.1}", template.Text, env{"J": string(document)}))
	}
}

func FuzzField(f *testing.F) {
	f.Add(`{"x": [1, {}], "a": {"b" : "c\n", "d": null}}`, "a..b")
	f.Add(`{"a": {"b": [1, "2"]}}`, `a\.b.0`)
	f.Fuzz(func(t *testing.T, value, path string) {
		if _, err := render("${J|field "+path+"}", template.Options{}, env{"J": value}); err != nil {
			require.Contains(t, []fault.Reason{fault.Invalid, fault.Limit}, fault.ReasonOf(err))
		}
		got, err := render("${J|field a.b}", template.Options{}, env{"J": value})
		if err != nil {
			return
		}
		var outer, inner map[string]json.RawMessage
		require.NoError(t, json.Unmarshal([]byte(strings.TrimPrefix(value, "\ufeff")), &outer))
		require.NoError(t, json.Unmarshal(outer["a"], &inner))
		want := string(inner["b"])
		_ = json.Unmarshal(inner["b"], &want) // Only a string is decoded.
		require.Equal(t, want, got)
	})
}
