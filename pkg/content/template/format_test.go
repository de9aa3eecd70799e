package template_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/magiconair/properties"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/content/template"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/test/awkward"
)

func numbered(values []string) env {
	e := env{}
	for i, v := range values {
		e[fmt.Sprint("V", i)] = v
	}
	return e
}

func mustEncode(t *testing.T, f template.Format, e env) string {
	t.Helper()
	out, err := template.Encode(f, e.bytes(), nil)
	require.NoError(t, err)
	return string(out)
}

func TestEncodeDotenv(t *testing.T) {
	values := shellValues()
	var script strings.Builder
	script.WriteString(mustEncode(t, template.Dotenv, numbered(values)))
	for i := range values {
		fmt.Fprintf(&script, "printf '%%s\\0' \"$V%d\"\n", i)
	}
	assert.Equal(t, values, sourceInShell(t, script.String()))
}

func TestEncodeJSONAndYAML(t *testing.T) {
	e := numbered(awkward.Values(300))
	for _, name := range []string{"no", "0123", "1.10", "null", "-", "---", strings.Repeat("n", 1022)} {
		e[name] = name
	}
	want := map[string]any{}
	for name, v := range e {
		want[name] = v
	}
	got, err := readJSON(mustEncode(t, template.FormatJSON, e))
	require.NoError(t, err)
	assert.Equal(t, want, got)
	got, err = readYAML11(mustEncode(t, template.FormatYAML, e))
	require.NoError(t, err)
	assert.Equal(t, want, got)
	got, err = readYAML12(mustEncode(t, template.FormatYAML, e))
	require.NoError(t, err)
	assert.Equal(t, []any{want}, got)
}

func TestEncodeProperties(t *testing.T) {
	// Unlike Java, this reader does not join surrogate pairs. TestEncodeSpelling has one.
	e := numbered(slices.DeleteFunc(awkward.Values(300), func(v string) bool { return strings.Contains(v, "😀") }))
	for _, encoding := range []properties.Encoding{properties.UTF8, properties.ISO_8859_1} {
		loader := properties.Loader{Encoding: encoding, DisableExpansion: true}
		got, err := loader.LoadBytes([]byte(mustEncode(t, template.FormatProperties, e)))
		require.NoError(t, err)
		assert.Equal(t, map[string]string(e), got.Map())
	}
}

func TestEncodeSpelling(t *testing.T) {
	for f, want := range map[template.Format][2]string{
		template.Dotenv:           {"", "A=\" it's\"\nb='😀\n'\n"},
		template.FormatProperties: {"", "A=\\ it's\nb=\\uD83D\\uDE00\\n\n"},
		template.FormatYAML:       {"{}\n", "\"A\": \" it's\"\n\"b\": \"😀\\n\"\n"},
		template.FormatJSON:       {"{}\n", "{\n  \"A\": \" it's\",\n  \"b\": \"😀\\n\"\n}\n"},
	} {
		assert.Equal(t, want, [2]string{mustEncode(t, f, nil), mustEncode(t, f, env{"b": "😀\n", "A": " it's"})})
	}
}

func TestEncodeRefusals(t *testing.T) {
	for _, c := range []struct {
		format            template.Format
		name, value, want string
	}{
		{template.Dotenv, "A", "\x00", `variable "A" holds a NUL`},
		{template.Dotenv, "tls.key", "", `sh cannot assign variable "tls.key"`},
		{template.Dotenv, "a-b", "", "sh cannot assign"},
		{template.Dotenv, "1A", "", "sh cannot assign"},
		{template.FormatJSON, "A", "\xff", `variable "A" is not UTF-8`},
		{template.FormatYAML, "A", "\xff", `variable "A" is not UTF-8`},
		{template.FormatProperties, "A", "\xff", `variable "A" is not UTF-8`},
		{template.FormatProperties, "a=b", "", `"a=b" does not match`},
		{template.FormatJSON, "", "", `"" does not match`},
		{template.FormatYAML, strings.Repeat("n", 1023), "", "longer than YAML allows"},
		{"toml", "A", "", `unknown format "toml"`},
	} {
		_, err := template.Encode(c.format, env{c.name: "hunter2" + c.value}.bytes(), nil)
		require.ErrorContains(t, err, c.want)
		assert.Equal(t, fault.Invalid, fault.ReasonOf(err))
		assert.NotContains(t, err.Error(), "hunter")
	}
}
