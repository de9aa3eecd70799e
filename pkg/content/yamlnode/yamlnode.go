// Package yamlnode reads YAML as nodes, which keep their lines and leave aliases
// unexpanded. Its errors quote none of the text.
package yamlnode

import (
	"errors"
	"io"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	parserMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
)

// Problem says why a text is not YAML.
type Problem struct {
	// Line is where the faulty construct began. It is 0 if the parser does not say.
	Line    int
	Message string
}

// Documents visits the documents of a text. A problem comes last, with a nil node.
func Documents(text string) iter.Seq2[*yaml.Node, *Problem] {
	return func(yield func(*yaml.Node, *Problem) bool) {
		for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
			var document yaml.Node
			if err := decoder.Decode(&document); err != nil {
				if !errors.Is(err, io.EOF) {
					yield(nil, describe(err, text))
				}
				return
			}
			if !yield(&document, nil) {
				return
			}
		}
	}
}

func describe(err error, text string) *Problem {
	parts := parserMessage.FindStringSubmatch(err.Error())
	// This message alone quotes the text, which may be a password that starts with "*".
	if anchor := unknownAnchor.FindStringSubmatch(parts[2]); anchor != nil {
		before, _, _ := strings.Cut(text, "*"+anchor[1])
		return &Problem{1 + strings.Count(before, "\n"), `an alias has no anchor; quote a value that starts with "*"`}
	}
	line, _ := strconv.Atoi(parts[1]) // No number gives 0.
	return &Problem{line, parts[2]}
}

// Resolve returns the node that an alias stands for, and any other node itself.
func Resolve(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// Expanded visits n and all below it, each with its depth, as often as aliases
// repeat them. That can be endless, so the caller stops at its own limits of
// depth and size. A document within them needs no guard in later walks.
func Expanded(n *yaml.Node) iter.Seq2[int, *yaml.Node] {
	return func(yield func(int, *yaml.Node) bool) { expand(n, 0, yield) }
}

func expand(n *yaml.Node, depth int, yield func(int, *yaml.Node) bool) bool {
	n = Resolve(n)
	return yield(depth, n) && !slices.ContainsFunc(n.Content, func(child *yaml.Node) bool { return !expand(child, depth+1, yield) })
}

// IsMerge reports whether a key is "<<", which takes in the entries of other mappings.
func IsMerge(key *yaml.Node) bool { return Resolve(key).Tag == "!!merge" }

// Entry is a key and its value as written, aliases unresolved.
type Entry struct {
	Key, Value *yaml.Node
	// In is the mapping that has the entry. After a merge it is not the one visited.
	In *yaml.Node
}

// Entries visits a mapping, and nothing for any other node. Merged entries come
// first, so where a key repeats, the last entry counts. A merge of something that
// is not a mapping is visited as an entry.
func Entries(n *yaml.Node) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		if n := Resolve(n); n != nil && n.Kind == yaml.MappingNode {
			entries(n, yield)
		}
	}
}

func entries(n *yaml.Node, yield func(Entry) bool) bool {
	for pair := range slices.Chunk(n.Content, 2) {
		if !IsMerge(pair[0]) {
			continue
		}
		bases := pair[1:]
		if list := Resolve(pair[1]); list.Kind == yaml.SequenceNode {
			bases = list.Content
		}
		for _, base := range slices.Backward(bases) {
			isMapping := Resolve(base).Kind == yaml.MappingNode
			if isMapping && !entries(Resolve(base), yield) || !isMapping && !yield(Entry{pair[0], base, n}) {
				return false
			}
		}
	}
	for pair := range slices.Chunk(n.Content, 2) {
		if !IsMerge(pair[0]) && !yield(Entry{pair[0], pair[1], n}) {
			return false
		}
	}
	return true
}
