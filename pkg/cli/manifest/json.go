package manifest

import (
	"encoding/json"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keymount/keymount/pkg/content/yamlnode"
)

// parseJSON reads a stream of JSON values into nodes. The YAML parser will not
// do: it refuses surrogate pairs, and values that follow each other.
func parseJSON(text string) ([]*yaml.Node, bool) {
	if start := strings.TrimSpace(text); !strings.HasPrefix(start, "{") && !strings.HasPrefix(start, "[") {
		return nil, false
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	c := yamlnode.NewCursor(text)
	stream := &yaml.Node{}
	open := []*yaml.Node{stream}
	for len(open) <= maxDepth {
		for c.Offset < len(text) && (int64(c.Offset) < decoder.InputOffset() || strings.IndexByte(" \t\r\n,:", text[c.Offset]) >= 0) {
			c.Step()
		}
		token, err := decoder.Token()
		if err != nil {
			return stream.Content, c.Offset == len(text) && len(open) == 1
		}
		if token == json.Delim('}') || token == json.Delim(']') {
			open = open[:len(open)-1]
			continue
		}
		n := tokenNode(token)
		n.Line, n.Column = c.Line, c.Column
		parent := open[len(open)-1]
		parent.Content = append(parent.Content, n)
		if n.Kind != yaml.ScalarNode {
			open = append(open, n)
		}
	}
	return nil, false
}

func tokenNode(token json.Token) *yaml.Node {
	switch t := token.(type) {
	case json.Delim:
		if t == '{' {
			return &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}
		}
		return &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	case string:
		return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Tag: "!!str", Value: t}
	case json.Number:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: t.String()}
	case bool:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: strconv.FormatBool(t)}
	default:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: "null"}
	}
}
