package spec

import (
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keymount/keymount/pkg/fault"
)

const (
	byteOrderMark = "\ufeff"
	// maxNesting is far more than the grammar needs. It also ends an alias that holds itself.
	maxNesting = 32
	// maxExpandedBytes bounds the work that aliases can cause. Text without them cannot reach it.
	maxExpandedBytes = 4 * MaxAttributeBytes
)

var (
	yamlError  = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
)

// document parses an attribute that holds YAML or JSON. It is absent if that fails.
func (v value) document() value {
	if v.absent() {
		return v
	}
	decoder := yaml.NewDecoder(strings.NewReader(respellJSON(dedent(v.node.Value))))
	v.node = nil

	var first, second yaml.Node
	err := decoder.Decode(&first)
	if err == nil {
		if err = decoder.Decode(&second); err == nil {
			v.at.Line = second.Line
			v.refuse(`holds a second YAML document; remove the "---"`)
			return v
		}
	}
	if !errors.Is(err, io.EOF) {
		v.refuseSyntax(err)
		return v
	}
	if len(first.Content) == 0 {
		v.refuse("holds only comments; list at least one entry, or remove it")
		return v
	}
	budget := maxExpandedBytes
	if !v.vet(first.Content[0], 0, &budget) {
		return v
	}
	return v.child("", first.Content[0])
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

func (v value) refuseSyntax(err error) {
	match := yamlError.FindStringSubmatch(err.Error())
	v.at.Line, _ = strconv.Atoi(match[1]) // No line gives 0.
	problem := match[2]
	if strings.HasPrefix(problem, "unknown anchor") {
		// The library quotes the alias, which may be a password that lacks its quotes.
		problem = `an alias has no anchor; quote any text that starts with "*"`
	}
	v.refuse("is not valid YAML or JSON: %s", problem)
}

// vet walks the document as its aliases expand it, so that later walks need no guard.
func (v value) vet(n *yaml.Node, depth int, budget *int) bool {
	v.at.Line = n.Line
	*budget -= 1 + len(n.Value)
	switch {
	case depth > maxNesting:
		v.faults.Addf(v.at, fault.Limit, "nests deeper than the limit of %d levels, or an alias holds itself", maxNesting)
	case *budget < 0:
		v.faults.Addf(v.at, fault.Limit, "its aliases expand past the limit of %d MiB; use fewer", maxExpandedBytes>>20)
	case n.Style&yaml.TaggedStyle != 0 && !slices.Contains([]string{"!!str", "!!int", "!!bool", "!!map", "!!seq"}, n.Tag):
		v.refuse(`has a YAML tag; remove it, or quote text that starts with "!"`)
	case n.Kind == yaml.AliasNode:
		return v.vet(n.Alias, depth+1, budget)
	default:
		return !slices.ContainsFunc(n.Content, func(child *yaml.Node) bool { return !v.vet(child, depth+1, budget) })
	}
	return false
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
