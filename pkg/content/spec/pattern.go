package spec

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keymount/keymount/pkg/fault"
)

// Variable is a fact about the pod that a Pattern may hold.
type Variable string

// The variables, as they are written.
const (
	PodName    Variable = "$(POD_NAME)"
	NodeName   Variable = "$(NODE_NAME)"
	PodOrdinal Variable = "$(POD_ORDINAL)"
)

// Pattern is an object's name or a key, in which variables are yet to be expanded.
type Pattern string

// Uses reports whether the pattern holds the variable.
func (p Pattern) Uses(v Variable) bool { return strings.Contains(string(p), string(v)) }

// Expand replaces the variables.
func (p Pattern) Expand(podName, nodeName, ordinal string) string {
	if !strings.Contains(string(p), "$") {
		return string(p)
	}
	return strings.NewReplacer(string(PodName), podName, string(NodeName), nodeName, string(PodOrdinal), ordinal).Replace(string(p))
}

// Expansion is a use of a pattern, whose result can only be checked once the pod is known.
type Expansion struct {
	Place   Place
	Pattern Pattern
	// IsKey tells a key from an object's name.
	IsKey bool
}

// Check says why the pattern's result is no valid name or key.
func (e Expansion) Check(result string) error {
	switch {
	case e.IsKey && strings.Contains(result, "/"):
		return fault.Errorf(fault.Invalid, `key %.80q holds a "/", which no key can; a file's directories go in path`, e.Pattern)
	case e.IsKey && len(validation.IsConfigMapKey(result)) > 0:
		return fault.Errorf(fault.Invalid, `%.80q gives no valid key; use at most 253 letters, digits, "-", "_" and ".", not starting with ".."`, e.Pattern)
	case !e.IsKey && strings.Contains(result, "/"):
		return fault.Errorf(fault.Invalid, `name %.80q holds a "/"; for another namespace, use sources and its namespace field`, e.Pattern)
	case !e.IsKey && len(validation.IsDNS1123Subdomain(result)) > 0:
		return fault.Errorf(fault.Invalid,
			`%.80q gives no valid object name; use at most 253 lower-case letters, digits, "-" and ".", with a letter or digit at each end`, e.Pattern)
	}
	return nil
}

// pattern reads a name or key, and checks it with the shortest values that its variables can have.
func (v value) pattern(isKey bool) Pattern {
	text, ok := v.text()
	if !ok {
		return ""
	}
	e := Expansion{v.at, Pattern(text), isKey}
	sample := e.Pattern.Expand("p", "n", "0")
	if i := strings.IndexByte(sample, '$'); i >= 0 {
		word, _, _ := strings.Cut(sample[i:], ")")
		known := []string{string(PodName), string(NodeName), string(PodOrdinal)}
		v.refuse("%.80q holds an unknown variable%s; use %s", text, Suggest(word+")", slices.Values(known)), oneOf(known))
	} else if err := e.Check(sample); err != nil {
		v.faults.Add(v.at, err)
	} else if sample != text {
		v.spec.Expansions = append(v.spec.Expansions, e)
	}
	return e.Pattern
}
