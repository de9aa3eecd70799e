package template_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/content/template"
)

// At 10,000 placeholders each template has about 1 MiB.
func BenchmarkTemplate(b *testing.B) {
	padding := strings.Repeat("x", 80)
	value := []byte(`p@ss: "word" #0123`)
	vars := func(string) ([]byte, bool) { return value, true }
	for _, c := range []struct {
		name               string
		syntax             template.Syntax
		open, entry, close string
	}{
		{"text", template.Text, "", "k%d=${V%[1]d|url} " + padding + "\n", ""},
		{"yaml", template.YAML, "", "k%d: ${V%[1]d} # " + padding + "\n", ""},
		{"yaml-one-line", template.YAML, "{", "k%d${V%[1]d}: " + padding + ", ", "}"},
		{"yaml-one-scalar", template.YAML, "a: |\n  ", "k%d=${V%[1]d} " + padding, "\n"},
		{"toml", template.TOML, "", `k%d = "${V%[1]d}" # ` + padding + "\n", ""},
		{"properties", template.Properties, "", "k%d=${V%[1]d} " + padding + "\n", ""},
		{"json-one-line", template.JSON, "{", `"k%d": "${V%[1]d}` + padding + `",`, `"":0}`},
	} {
		for _, n := range []int{1_000, 10_000} {
			text, options := []byte(c.open+repeat(c.entry, n)+c.close), template.Options{Syntax: c.syntax}
			tpl, err := template.Parse(text, options)
			require.NoError(b, err)
			measure(b, fmt.Sprint(c.name, "/parse/", n), func() error { _, err := template.Parse(text, options); return err })
			measure(b, fmt.Sprint(c.name, "/execute/", n), func() error { _, err := tpl.Execute(vars, nil); return err })
		}
	}
}

// Each field of one JSON value is read.
func BenchmarkField(b *testing.B) {
	for _, n := range []int{1_000, 10_000} {
		value := []byte(`{"db": {` + repeat(`"k%d": "p@ss: \"word\" #0123", `, n) + `"": 0}}`)
		tpl, err := template.Parse([]byte(repeat("k%d=${V|field db.k%[1]d}\n", n)), template.Options{})
		require.NoError(b, err)
		measure(b, fmt.Sprint(n), func() error {
			_, err := tpl.Execute(func(string) ([]byte, bool) { return value, true }, nil)
			return err
		})
	}
}

func BenchmarkEncode(b *testing.B) {
	for _, f := range []template.Format{template.Dotenv, template.FormatJSON, template.FormatYAML, template.FormatProperties} {
		for _, n := range []int{1_000, 10_000} {
			vars := numbered(strings.Fields(repeat(strings.Repeat("x", 90)+"'é\"%d ", n))).bytes()
			measure(b, fmt.Sprint(f, "/", n), func() error { _, err := template.Encode(f, vars, nil); return err })
		}
	}
}

func measure(b *testing.B, name string, run func() error) {
	b.Helper()
	b.Run(name, func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			require.NoError(b, run())
		}
	})
}
