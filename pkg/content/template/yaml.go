package template

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/keymount/keymount/pkg/content/yamlnode"
	"github.com/keymount/keymount/pkg/fault"
)

var yamlVersion = regexp.MustCompile(`(?m)^%YAML 1\.2`)

// locateYAML finds the scalars that hold placeholders.
func locateYAML(k *skeleton) error {
	if err := k.checkYAMLCharacters(); err != nil {
		return err
	}
	k.buildWithFragments()
	if err := yamlnode.CheckCost(k.body); err != nil {
		return fmt.Errorf("%w; simplify the template, or set syntax to text", err)
	}

	body := k.body
	if strings.Contains(body, "%YAML") { // The library reads 1.2, but not its directive.
		body = yamlVersion.ReplaceAllString(body, "%YAML 1.1")
	}
	w := &yamlWalker{skeleton: k, cursor: yamlnode.NewCursor(k.body), holding: map[*yaml.Node]bool{}, keyed: map[*yaml.Node]*placeholder{}}
	for document, problem := range yamlnode.Documents(body) {
		if problem != nil {
			return k.yamlSyntaxError(problem)
		}
		if _, err := w.walk(document, false); err != nil {
			return err
		}
	}
	return nil
}

// checkYAMLCharacters refuses what YAML forbids, and what its versions disagree
// on: U+0085, U+2028 and U+2029 end a line only in 1.1.
func (k *skeleton) checkYAMLCharacters() error {
	for i, r := range k.text {
		if unprintable(r) && !strings.ContainsRune(whitespace, r) || r == utf8.RuneError && !strings.HasPrefix(k.text[i:], "\uFFFD") {
			return k.invalid(i, "the template has a control character or is not UTF-8; remove the character, or write it as an escape in double quotes", "")
		}
	}
	return nil
}

func (k *skeleton) yamlSyntaxError(problem *yamlnode.Problem) error {
	if err := k.firstProblem(); err != nil {
		return err
	}
	where := ""
	if problem.Line > 0 {
		where = fmt.Sprintf("near line %d: ", problem.Line)
	}
	return fault.Errorf(fault.Invalid, "%sthe template is not valid YAML%.200s; a placeholder is a scalar or part of one, and anything else needs syntax: text", where, k.reveal(problem.Message))
}

type yamlWalker struct {
	*skeleton
	cursor *yamlnode.Cursor
	// holding has the anchored nodes with a placeholder in or below them.
	holding map[*yaml.Node]bool
	// keyed has a placeholder from the keys of each mapping that has one, or
	// from those of a sequence's mappings.
	keyed map[*yaml.Node]*placeholder
	// key is the last scalar that was found, as a key.
	key variableKey
}

// walk records the scalars at and below n, and reports whether there are any.
func (w *yamlWalker) walk(n *yaml.Node, isKey bool) (holds bool, err error) {
	if name := n.Anchor + " " + n.Tag; strings.Contains(name, w.mark) {
		return false, w.invalid(w.split(name).holes[0].offset, "a placeholder cannot be part of a tag or an anchor; put a space before it", "")
	}
	switch n.Kind {
	case yaml.AliasNode:
		return w.holding[n.Alias], nil
	case yaml.ScalarNode:
		holds, err = w.scalar(n, isKey)
	case yaml.MappingNode:
		holds, err = w.mapping(n)
	case yaml.DocumentNode, yaml.SequenceNode:
		holds, err = w.sequence(n)
	}
	if holds && n.Anchor != "" {
		w.holding[n] = true
	}
	return holds, err
}

func (w *yamlWalker) sequence(n *yaml.Node) (holds bool, err error) {
	for _, item := range n.Content {
		itemHolds, err := w.walk(item, false)
		if err != nil {
			return false, err
		}
		holds = holds || itemHolds
		if p := w.keyed[yamlnode.Resolve(item)]; p != nil {
			w.keyed[n] = p
		}
	}
	return holds, nil
}

func (w *yamlWalker) mapping(n *yaml.Node) (holds bool, err error) {
	// Comparing such keys would mean expanding aliases, which has no bound.
	const uncheckable = "is in a key beside a merge or an alias key, where it could hide another key; write the keys out"
	var fixed []string
	var variable []variableKey
	borrowsKeys := false
	for entry := range slices.Chunk(n.Content, 2) {
		key, val := entry[0], entry[1]
		keyHolds, err := w.walk(key, true)
		switch {
		case err != nil:
			return false, err
		case !keyHolds:
			fixed = append(fixed, key.Value)
		case key.Kind != yaml.ScalarNode:
			return false, fault.Errorf(fault.Invalid, "line %d: a key that is an alias or a collection cannot hold a placeholder; write the key as a string", key.Line)
		default:
			variable = append(variable, w.key)
		}
		valueHolds, err := w.walk(val, false)
		if err != nil {
			return false, err
		}
		merges := yamlnode.IsMerge(key)
		if p := w.keyed[yamlnode.Resolve(val)]; merges && p != nil {
			return false, w.refuse(p, uncheckable)
		}
		borrowsKeys = borrowsKeys || merges || key.Kind == yaml.AliasNode
		holds = holds || keyHolds || valueHolds
	}
	if len(variable) > 0 {
		w.keyed[n] = variable[0].holes[0]
		if borrowsKeys {
			return false, w.refuse(w.keyed[n], uncheckable)
		}
		w.addKeys(fixed, variable)
	}
	return holds, nil
}
