package yamlnode

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

func root(t *testing.T, text string) *yaml.Node {
	t.Helper()
	var document yaml.Node
	require.NoError(t, yaml.Unmarshal([]byte(text), &document))
	return document.Content[0]
}

func TestEntriesMergeAsTheLibraryDoes(t *testing.T) {
	const bases = "- &a {x: a, y: a}\n- &b {<<: *a, y: b, z: b}\n- &both [*a, *b]\n- "
	for _, text := range []string{"{x: own}", "*b", "{x: own, <<: *b}", "{<<: [*a, *b]}", "{<<: [*b, *a], z: own}", "{'<<': own}"} {
		n := root(t, bases+text).Content[3]
		var want map[string]string
		require.NoError(t, n.Decode(&want))
		got := map[string]string{}
		for e := range Entries(n) {
			got[e.Key.Value] = e.Value.Value
			assert.Contains(t, e.In.Content, e.Key)
		}
		assert.Equal(t, want, got, text)
	}
}

func TestEntriesShowAMergeOfNoMapping(t *testing.T) {
	var values []string
	for e := range Entries(root(t, "{a: b, <<: c}")) {
		values = append(values, e.Key.Value+e.Value.Value)
	}
	assert.Equal(t, []string{"<<c", "ab"}, values)
}

func TestExpandedStopsInsideACycle(t *testing.T) {
	deepest := 0
	for depth := range Expanded(root(t, "&a [*a]")) {
		if deepest = depth; depth == 50 {
			break
		}
	}
	assert.Equal(t, 50, deepest)
}

func TestAProblemHasItsLineAndNoText(t *testing.T) {
	for _, text := range []string{"a: 1\n---\nb: *hunter2\n", "a: 1\n---\nb: hunter2: c\n"} {
		var problems []*Problem
		for _, problem := range Documents(text) {
			problems = append(problems, problem)
		}
		require.Len(t, problems, 2)
		assert.Nil(t, problems[0])
		assert.Equal(t, 3, problems[1].Line)
		assert.NotContains(t, problems[1].Message, "hunter2")
	}
}

func TestCursorFindsEveryNode(t *testing.T) {
	const text = "é: [ü, b]\r\nc: d\re: f\u2028g: h\n"
	c := NewCursor(text)
	for _, n := range Expanded(root(t, text)) {
		assert.True(t, strings.HasPrefix(text[c.Seek(n.Line, n.Column):], n.Value), n.Value)
	}
	assert.Equal(t, len(text), c.Seek(99, 1))
}
