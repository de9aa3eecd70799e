package template_test

import (
	"encoding/base64"
	"encoding/xml"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/content/template"
	"github.com/keymount/keymount/test/awkward"
)

func binaryValues() []string { return append(awkward.Values(300), "\xff\xfe", "\x81'\x88", "\xe2\x80") }

// shellValues leaves out NUL, which no shell variable can hold.
func shellValues() []string {
	return slices.DeleteFunc(binaryValues(), func(v string) bool { return strings.Contains(v, "\x00") })
}

// sourceInShell has sh read a script, and returns the NUL-terminated fields that it prints.
func sourceInShell(t *testing.T, script string) []string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "script"), []byte(script), 0o600))
	sh := exec.CommandContext(t.Context(), "sh", "-euc", ". ./script")
	sh.Dir = dir
	out, err := sh.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00")
}

func TestShellFilter(t *testing.T) {
	var script strings.Builder
	for _, v := range shellValues() {
		script.WriteString(mustRender(t, "printf '%s\\0' ${A|shell}\n", template.Text, env{"A": v}))
	}
	assert.Equal(t, shellValues(), sourceInShell(t, script.String()))
}

func TestURLFilter(t *testing.T) {
	for _, v := range binaryValues() {
		u, err := url.Parse(mustRender(t, "x://${A|url}:${A|url}@host/${A|url}?q=${A|url}#${A|url}", template.Text, env{"A": v}))
		require.NoError(t, err)
		password, _ := u.User.Password()
		require.Equal(t, []string{v, v, "host", "/" + v, v, v}, []string{u.User.Username(), password, u.Host, u.Path, u.Query().Get("q"), u.Fragment})
	}
}

func TestXMLFilter(t *testing.T) {
	type element struct {
		Double string `xml:"d,attr"`
		Single string `xml:"s,attr"`
		Text   string `xml:",chardata"`
	}
	for _, v := range awkward.Values(300) {
		out, err := render(`<e d="${A|xml}" s='${A|xml}'>${A|xml}</e>`, template.Options{}, env{"A": v})
		if strings.ContainsAny(v, "\x00\x01\x1b\f\uffff") {
			require.ErrorContains(t, err, `variable "A" holds a control character`)
			continue
		}
		require.NoError(t, err)
		var got element
		require.NoError(t, xml.Unmarshal([]byte(out), &got))
		require.Equal(t, element{v, v, v}, got)
	}
}

func TestJSONFilter(t *testing.T) {
	for _, v := range awkward.Values(300) {
		got, err := readJSON(mustRender(t, "${A|json}", template.Text, env{"A": v}))
		require.NoError(t, err)
		require.Equal(t, v, got)
	}
}

func TestBase64Filters(t *testing.T) {
	for _, v := range append(binaryValues(), strings.Repeat("long\xff", 1000)) {
		want := base64.StdEncoding.EncodeToString([]byte(v)) + " " + v
		require.Equal(t, want, mustRender(t, "${A|base64} ${A|base64|unbase64}", template.Text, env{"A": v}))
	}
}

func TestFilterSpelling(t *testing.T) {
	for _, c := range []struct{ filters, value, want string }{
		{"pgpass", `a:b\c #*`, `a\:b\\c #*`},
		{"pgpass", "*", `\*`},
		{"pgpass", "\xff:", "\xff\\:"},
		{"trim", " \t\r\na b\n", "a b"},
		{"trim|url", "a b+\n", "a%20b%2B"},
		{"xml", "a\n<", "a&#xA;&lt;"},
		{"unbase64", "YW\r\nI=\n", "ab"},
		{"indent 2", "a\n\n b\r\n\r\nc\n", "  a\n\n   b\r\n\r\n  c\n"},
	} {
		assert.Equal(t, c.want, mustRender(t, "${A|"+c.filters+"}", template.Text, env{"A": c.value}), "%+v", c)
	}
}

func TestFiltersRefuseWhatTheyCannotRepresent(t *testing.T) {
	for filter, values := range map[string][]string{
		"int":      {"", "0123", "+1", "-0", "1.0", "1e3", "0x1F", "1_000", "80\n", "9223372036854775808"},
		"bool":     {"", "yes", "1", "tRue", "true\n"},
		"pgpass":   {"a\n", "a\rb", "\x00"},
		"shell":    {"\x00"},
		"xml":      {"\xff", "\x00"},
		"unbase64": {"YQ", "Y Q==", "-_-_", "YQ==YQ==", strings.Repeat("A", 1020) + "YQ==YQ=="},
	} {
		for _, v := range values {
			_, err := render("a: ${A|"+filter+"}", template.Options{Syntax: template.YAML}, env{"A": v})
			assert.ErrorContains(t, err, filter+`: variable "A" `, "value %q", v)
		}
	}
}
