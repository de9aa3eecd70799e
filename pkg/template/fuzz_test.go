package template_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/keymount/keymount/pkg/fault"
	"github.com/keymount/keymount/pkg/template"
)

// word is a value that means nothing in any syntax.
const word = "zqword"

func FuzzParse(f *testing.F) {
	f.Add("a: ${A:-x|url|trim}\n${A|raw}\n# ${ $${\nb: [${B:-1|int}]", "", "", "v")
	f.Add(`{"a<% A | base64 %>": <%A|bool%>}`, "<%", "%>", "true")
	f.Add("@A|indent 2|unbase64@", "@", "@", "\xff")
	f.Fuzz(func(t *testing.T, text, opener, closer, v string) {
		for _, syntax := range []template.Syntax{template.Text, template.YAML, template.JSON} {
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

// fuzzMeaning checks that any accepted template of ${A} means what it would
// with a harmless word there, but for the value.
func fuzzMeaning(f *testing.F, syntax template.Syntax, read reader) {
	f.Helper()
	f.Fuzz(func(t *testing.T, text, v string) {
		harmless := strings.ReplaceAll(text, "${A}", word)
		if strings.Contains(harmless, "$") || strings.Contains(text, "zq") || !utf8.ValidString(text) {
			return
		}
		out, err := render(text, template.Options{Syntax: syntax}, env{"A": v})
		parsed, unreadable := read(harmless)
		if err != nil || unreadable != nil {
			return
		}
		got, err := read(out)
		require.NoError(t, err, "output %q", out)
		require.Equal(t, substitute(parsed, strings.NewReplacer(word, v)), got, "output %q", out)
	})
}

func FuzzYAML(f *testing.F) {
	for _, text := range yamlPositions() {
		for _, v := range []string{"", "a'\n b"} {
			f.Add(strings.ReplaceAll(text, "${B}", "${A}"), v)
		}
	}
	fuzzMeaning(f, template.YAML, readYAMLNodes)
}

func FuzzJSON(f *testing.F) {
	f.Add(`{"a${A}": ["\\${A}\"", 1, {"${A}": null}]}`, "\"\\\n")
	fuzzMeaning(f, template.JSON, readJSON)
}
