package template_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/keymount/keymount/pkg/content/template"
	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/test/awkward"
)

// word is a value that means nothing in any syntax.
const word = "zqword"

func FuzzParse(f *testing.F) {
	f.Add("a: ${A:-x|url|trim}\n${A|raw}\n# ${ $${\nb: [${B:-1|int}]", "", "", "v")
	f.Add(`{"a<% A | base64 %>": <%A|bool%>}`, "<%", "%>", "true")
	f.Add("@A|indent 2|unbase64@", "@", "@", "\xff")
	f.Fuzz(func(t *testing.T, text, opener, closer, v string) {
		for _, syntax := range []template.Syntax{template.Text, template.YAML, template.JSON, template.TOML, template.Properties} {
			_, err := render(text, template.Options{Syntax: syntax, Open: opener, Close: closer}, env{"A": v})
			if err != nil {
				require.Contains(t, []fault.Reason{fault.Invalid, fault.Limit}, fault.ReasonOf(err), "%v", err)
			}
		}
	})
}

// readYAMLNodes lists the nodes of all documents, with their types.
func readYAMLNodes(text string) (any, error) {
	nodes := []any{}
	var list func(*yaml.Node)
	list = func(n *yaml.Node) {
		nodes = append(nodes, fmt.Sprint(n.Kind, n.Tag, n.Anchor, len(n.Content)), n.Value)
		for _, child := range n.Content {
			list(child)
		}
	}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nodes, nil
		} else if err != nil {
			return nil, err
		}
		list(&document)
	}
}

// checkMeaning checks that a template of ${A} means what it would with a harmless
// word there, but for the value. It reports whether the template was usable.
func checkMeaning(t *testing.T, syntax template.Syntax, read reader, text, v string) bool {
	t.Helper()
	harmless := strings.ReplaceAll(text, "${A}", word)
	if strings.Contains(harmless, "$") || strings.Contains(text, "zq") || !utf8.ValidString(text) {
		return false
	}
	out, err := render(text, template.Options{Syntax: syntax}, env{"A": v})
	parsed, unreadable := read(harmless)
	if err != nil || unreadable != nil {
		return false
	}
	got, err := read(out)
	require.NoError(t, err, "template %q, output %q", text, out)
	require.Equal(t, substitute(parsed, strings.NewReplacer(word, v)), got, "template %q, output %q", text, out)
	return true
}

// Random YAML tokens reach layouts that nobody would think of writing down.
func TestRandomYAMLLayouts(t *testing.T) {
	tokens := []string{
		"${A}", "${A}", "${A}", "${A}", "a", "é", " ", " ", "\t", "\n", "\n", "\n ", "\n  ", "\r\n", "\r", "k: ", "k:\n", ":", ": ", "- ", "-", "? ", "?",
		"|", "|\n ", ">\n ", "|+\n  ", "|1-\n ", "[", "]", "{", "}", ",", "'", "'${A}'", `"`, `"${A}"`, `\`, "#", " #", "&x", "&x ", "*x ", "!t ", "---", "...",
	}
	checkRandomLayouts(t, template.YAML, readYAMLNodes, tokens, 2_000)
}

func checkRandomLayouts(t *testing.T, syntax template.Syntax, read reader, tokens []string, least int) {
	t.Helper()
	random, values, usable := rand.New(rand.NewPCG(3, 4)), awkward.Values(0), 0
	for range 20_000 {
		text := awkward.Mix(random, tokens, 2+random.IntN(9))
		if strings.Contains(text, "${A}") && checkMeaning(t, syntax, read, text, values[random.IntN(len(values))]) {
			usable++
		}
	}
	require.Greater(t, usable, least)
}

func FuzzYAML(f *testing.F) {
	for _, text := range yamlPositions() {
		for _, v := range []string{"", "a'\n b"} {
			f.Add(strings.ReplaceAll(text, "${B}", "${A}"), v)
		}
	}
	f.Fuzz(func(t *testing.T, text, v string) { checkMeaning(t, template.YAML, readYAMLNodes, text, v) })
}

func FuzzJSON(f *testing.F) {
	f.Add(`{"a${A}": ["\\${A}\"", 1, {"${A}": null}]}`, "\"\\\n")
	f.Fuzz(func(t *testing.T, text, v string) { checkMeaning(t, template.JSON, readJSON, text, v) })
}
