package template_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/magiconair/properties"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keymount/keymount/pkg/content/template"
	"github.com/keymount/keymount/test/awkward"
)

// readProperties is close to Java. The end-to-end tests ask Java itself.
func readProperties(text string) (any, error) {
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	read, err := loader.LoadBytes([]byte(text))
	if err != nil {
		return nil, err
	}
	document := map[string]any{}
	for key, value := range read.Map() {
		document[key] = value
	}
	return document, nil
}

// checkProperties leaves out what that reader does not read as Java does: surrogate
// pairs, and a backslash before a carriage return. An empty value is no text
// to put back, since the blanks after it then count as indentation.
func checkProperties(t *testing.T, text, v string) bool {
	t.Helper()
	return v != "" && !strings.ContainsFunc(v, func(r rune) bool { return r > 0xFFFF }) && !unlikeJava.MatchString(text) &&
		checkMeaning(t, template.Properties, readProperties, text, v)
}

var unlikeJava = regexp.MustCompile(`\\\r|\x{FEFF}`)

func TestPropertiesValuesStayValues(t *testing.T) {
	for _, text := range awkward.PropertiesTemplates() {
		checked := 0
		for _, v := range awkward.Values(50) {
			if checkProperties(t, text, v) {
				checked++
			}
		}
		assert.Greater(t, checked, 100, text)
	}
}

func TestPropertiesSpelling(t *testing.T) {
	vars := env{"A": `pa\ss\tword-é`, "URL": "jdbc:x://h/d?a=b c#d", "K": "a b:c", "R": "x=1\ny=\\\\", "E": ""}
	for text, want := range map[string]string{
		"# ${GONE}\r\n ! ${A}\r\np = ${A}\r\n": "# ${GONE}\r\n ! ${A}\r\np = pa\\\\ss\\\\tword-\\u00E9\r\n",
		"caf\xe9.${K}: ${URL}":                 "caf\xe9.a\\ b\\:c: jdbc:x://h/d?a=b c#d",
		"a=1\n${R|raw}\n${E}b=${E} $${c}":      "a=1\nx=1\ny=\\\\\nb= ${c}",
		"a=\\\r\n#${K}\n#\\\nb=${K}":           "a=\\\r\n#a b:c\n#\\\nb=a b:c",
	} {
		assert.Equal(t, want, mustRender(t, text, template.Properties, vars), "template %q", text)
	}
}

func TestPropertiesAskAboutAFinalNewline(t *testing.T) {
	implied := template.Options{Syntax: template.Properties, Implied: true}
	vars := env{"ECHOED": "word\n", "PEM": "a\nb\n"}
	_, err := render("p=${ECHOED}\n", implied, vars)
	require.ErrorContains(t, err, "add trim to drop it, or set syntax: properties to keep it")

	out, err := render("p=${ECHOED|trim}\nq=${PEM}\nr=${ECHOED};", implied, vars)
	require.NoError(t, err)
	assert.Equal(t, "p=word\nq=a\\nb\\n\nr=word\\n;", out)
	assert.Equal(t, `p=word\n`, mustRender(t, "p=${ECHOED}", template.Properties, vars))
}

func FuzzProperties(f *testing.F) {
	for _, text := range awkward.PropertiesTemplates() {
		f.Add(text, " a=\\\né")
	}
	f.Fuzz(func(t *testing.T, text, v string) { checkProperties(t, text, v) })
}
