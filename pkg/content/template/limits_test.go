package template_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/content/template"
	"github.com/keymount/keymount/pkg/fault"
)

// repeat formats each number below n, and joins the results.
func repeat(format string, n int) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format, i)
	}
	return b.String()
}

func TestLimits(t *testing.T) {
	big := env{"A": strings.Repeat(" ", 1<<20), "LINES": strings.Repeat("a\n", 1<<19) + "a", "LIST": "[" + strings.Repeat("0,", 1<<19) + "0]"}.bytes()
	for name, c := range map[string]struct {
		syntax template.Syntax
		text   string
	}{
		"template size":            {template.Text, strings.Repeat("a", 2<<20+1)},
		"placeholders":             {template.Text, strings.Repeat("${A}", 50_001)},
		"output":                   {template.Text, strings.Repeat("${A}", 10_000)},
		"escaped output":           {template.YAML, strings.Repeat("${A}", 10_000)},
		"keys":                     {template.JSON, `{"` + strings.Repeat("${A}", 10_000) + `": 1}`},
		"base64 growth":            {template.Text, "${A" + strings.Repeat("|base64", 16) + "}"},
		"indent growth":            {template.Text, "${LINES|indent 128|indent 128}"},
		"TOML nodes":               {template.TOML, "a = [${A}" + strings.Repeat(",1", 500_000) + "]"},
		"TOML tables":              {template.TOML, "a" + strings.Repeat(".${A}", 20_000) + " = 1"},
		"settings":                 {template.Properties, "a=${A}\n" + strings.Repeat("b\n", 500_000)},
		"JSON members":             {template.Text, "${LIST|field 0}"},
		"much read, little output": {template.Text, repeat("${A:-%d|trim}", 10_000)},
		"YAML nodes":               {template.YAML, "[${A}" + strings.Repeat(",a", 500_000) + "]"},
		"YAML deep comments":       {template.YAML, strings.Repeat("- ", 9000) + "${A}\n" + strings.Repeat("#\n\n #\n", 40_000) + "- a"},
		"YAML tag prefix":          {template.YAML, "%TAG ! " + strings.Repeat("a", 1<<19) + "\n--- [${A}" + strings.Repeat(",!a a", 50_000) + "]"},
	} {
		t.Run(name, func(t *testing.T) {
			asked := 0
			tpl, err := template.Parse([]byte(c.text), template.Options{Syntax: c.syntax})
			if err == nil {
				_, err = tpl.Execute(func(name string) ([]byte, bool) { return big[name], true }, func(n int) error { asked += n; return nil })
			}
			require.ErrorContains(t, err, "the limit of")
			assert.Equal(t, fault.Limit, fault.ReasonOf(err))
			assert.LessOrEqual(t, asked, 64<<20+4<<10)
		})
	}
}

func TestDeepNestingIsRefused(t *testing.T) {
	text := strings.Repeat("[", 20_000) + "${A}" + strings.Repeat("]", 20_000)
	for _, syntax := range []template.Syntax{template.YAML, template.JSON} {
		_, err := template.Parse([]byte(text), template.Options{Syntax: syntax})
		assert.ErrorContains(t, err, "depth", syntax)
	}
	_, err := template.Parse([]byte("a = "+text), template.Options{Syntax: template.TOML})
	assert.ErrorContains(t, err, "levels deep")
}

func TestAliasesAreNotExpanded(t *testing.T) {
	var bomb strings.Builder
	for i := range 100 {
		fmt.Fprintf(&bomb, "a%d: &a%[1]d [*a%d, *a%[2]d, {<<: *a%[2]d}]\n", i+1, i)
	}
	assert.Equal(t, "a0: &a0 \"x\"\n"+bomb.String(), mustRender(t, "a0: &a0 ${A}\n"+bomb.String(), template.YAML, env{"A": "x"}))
}

func TestRepeatedExpressionIsEvaluatedOnce(t *testing.T) {
	out := mustRender(t, strings.Repeat("${A|trim}", 10_000), template.Text, env{"A": strings.Repeat(" ", 1<<20) + "x"})
	assert.Equal(t, strings.Repeat("x", 10_000), out)
}

func TestGrow(t *testing.T) {
	vars := env{"A": strings.Repeat("a", 30_000)}
	tpl, err := template.Parse([]byte("x${A|base64|unbase64}"), template.Options{})
	require.NoError(t, err)
	for name, c := range map[string]struct {
		compose func(template.Grow) ([]byte, error)
		want    []int
	}{
		"template": {func(g template.Grow) ([]byte, error) { return tpl.Execute(vars.lookUp, g) }, []int{40_000, 30_000, 30_001}},
		"format":   {func(g template.Grow) ([]byte, error) { return template.Encode(template.Dotenv, vars.bytes(), g) }, []int{30_005}},
	} {
		t.Run(name, func(t *testing.T) {
			var asked []int
			out, err := c.compose(func(n int) error { asked = append(asked, n); return nil })
			require.NoError(t, err)
			assert.Equal(t, c.want, asked)
			assert.Equal(t, len(out), cap(out))

			full := fault.Errorf(fault.Limit, "full")
			out, err = c.compose(func(int) error { return full })
			require.ErrorIs(t, err, full)
			assert.Equal(t, fault.Limit, fault.ReasonOf(err))
			assert.Nil(t, out)
		})
	}
}
