package spec

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keymount/keymount/pkg/content/yamlnode"
	"github.com/keymount/keymount/pkg/fault"
)

const (
	byteOrderMark = "\ufeff"
	// maxNesting is far more than the grammar needs. It also ends an alias that holds itself.
	maxNesting = 32
	// maxExpandedBytes bounds the work that aliases can cause. Text without them cannot reach it.
	maxExpandedBytes = 4 * MaxAttributeBytes
)

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// document parses an attribute that holds YAML or JSON. It is absent if that fails.
func (v value) document() value {
	if v.absent() {
		return v
	}
	text := respellJSON(dedent(v.node.Value))
	v.node = nil

	var root *yaml.Node
	for document, problem := range yamlnode.Documents(text) {
		switch {
		case problem != nil:
			v.at.Line = problem.Line
			v.refuse("is not valid YAML or JSON: %s", problem.Message)
			return v
		case root != nil:
			v.at.Line = document.Line
			v.refuse(`holds a second YAML document; remove the "---"`)
			return v
		}
		root = document.Content[0]
	}
	if root == nil {
		v.refuse("holds only comments; list at least one entry, or remove it")
	} else if v.vet(root) {
		return v.child("", root)
	}
	return v
}

// respellJSON writes the strings of a JSON document with Go's escapes, all of
// which YAML has. The YAML parser refuses JSON's "\/" and surrogate pairs.
func respellJSON(text string) string {
	if !json.Valid([]byte(text)) {
		return text
	}
	return jsonString.ReplaceAllStringFunc(text, func(quoted string) string {
		var s string
		_ = json.Unmarshal([]byte(quoted), &s) // It is part of a valid document.
		return strconv.Quote(s)
	})
}

// vet walks the document as its aliases expand it, so that later walks need no guard.
func (v value) vet(root *yaml.Node) bool {
	size := 0
	for depth, n := range yamlnode.Expanded(root) {
		v.at.Line = n.Line
		switch size += 1 + len(n.Value); {
		case depth > maxNesting:
			v.faults.Addf(v.at, fault.Limit, "nests deeper than the limit of %d levels, or an alias holds itself", maxNesting)
		case size > maxExpandedBytes:
			v.faults.Addf(v.at, fault.Limit, "its aliases expand past the limit of %d MiB; use fewer", maxExpandedBytes>>20)
		case n.Style&yaml.TaggedStyle != 0 && !slices.Contains([]string{"!!str", "!!int", "!!bool", "!!map", "!!seq"}, n.Tag):
			v.refuse(`has a YAML tag; remove it, or quote text that starts with "!"`)
		default:
			continue
		}
		return false
	}
	return true
}

// dedent removes the indentation that all lines share, which YAML would refuse if it held a tab.
func dedent(text string) string {
	margin, found := "", false
	for line := range strings.Lines(text) {
		if strings.TrimSpace(line) == "" {
			continue
		}
		if !found {
			margin, found = line[:len(line)-len(strings.TrimLeft(line, " \t"))], true
		}
		shared := 0
		for shared < len(margin) && line[shared] == margin[shared] {
			shared++
		}
		margin = margin[:shared]
	}
	if margin == "" {
		return text
	}
	var out strings.Builder
	for line := range strings.Lines(text) {
		rest, ok := strings.CutPrefix(line, margin)
		if !ok {
			rest = strings.TrimLeft(line, " \t")
		}
		out.WriteString(rest)
	}
	return out.String()
}
