package manifest

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"
	kubejson "k8s.io/apimachinery/pkg/util/json"

	"github.com/keymount/keymount/pkg/content/spec"
	"github.com/keymount/keymount/pkg/content/yamlnode"
)

// decoder collects the faults of one object.
type decoder struct {
	resource *Resource
	faults   []error
}

func (d *decoder) fail(n *yaml.Node, format string, args ...any) {
	d.faults = append(d.faults, d.resource.File.At(n).Errorf("%s: %s", d.resource, fmt.Sprintf(format, args...)))
}

// decode reads n, which may be nil, with the API server's decoder. What that
// refuses is reported and left out.
func decode[T any](d *decoder, n *yaml.Node, name string) T {
	result, err := throughJSON[T](value(n))
	if err != nil {
		result, _ = throughJSON[T](d.sift(n, name, func(v any) error {
			_, err := throughJSON[T](v)
			return err
		}))
	}
	return result
}

func throughJSON[T any](v any) (result T, err error) {
	encoded, err := json.Marshal(v)
	if err == nil {
		err = kubejson.Unmarshal(encoded, &result)
	}
	return result, err
}

// value returns what kubectl sends for a node.
func value(n *yaml.Node) any {
	switch n = yamlnode.Resolve(n); {
	case n != nil && n.Kind == yaml.MappingNode:
		mapping := map[string]any{}
		for e := range Entries(n) {
			mapping[e.Name] = value(e.Value)
		}
		return mapping
	case n != nil && n.Kind == yaml.SequenceNode:
		list := make([]any, len(n.Content))
		for i, item := range n.Content {
			list[i] = value(item)
		}
		return list
	}
	return Scalar(n)
}

// sift returns n's value without its faulty parts, and reports each of them. The
// decoder gives no line and stops at one fault, so each part is tried alone in its place.
func (d *decoder) sift(n *yaml.Node, name string, try func(any) error) any {
	n = yamlnode.Resolve(n)
	whole := value(n)
	err := try(whole)
	switch {
	case err == nil:
		return whole
	case n.Kind == yaml.MappingNode && try(map[string]any{}) == nil:
		// Only a map refuses a list under a name that no struct has.
		prefix, mapping := "", map[string]any{}
		if try(map[string]any{"": []any{""}}) != nil {
			prefix = name + "."
		}
		for e := range Entries(n) {
			mapping[e.Name] = d.sift(e.Value, prefix+e.Name, func(v any) error { return try(map[string]any{e.Name: v}) })
		}
		return mapping
	case n.Kind == yaml.SequenceNode && try([]any{}) == nil && try("") != nil: // Bytes are a string, not a list.
		list := make([]any, len(n.Content))
		for i, item := range n.Content {
			list[i] = d.sift(item, fmt.Sprintf("%s[%d]", name, i), func(v any) error { return try([]any{v}) })
		}
		return list
	}
	d.fail(n, "%s must be %s", name, wanted(err, n))
	// The spelling serves further checks, so that this fault causes no others.
	if spelling := fmt.Sprint(whole); n.Kind == yaml.ScalarNode && try(spelling) == nil {
		return spelling
	}
	return nil
}

// wanted says what the decoder asked for. Its own message may quote a value.
func wanted(err error, n *yaml.Node) string {
	mismatch, isMismatch := errors.AsType[*json.UnmarshalTypeError](err)
	if _, corrupt := errors.AsType[base64.CorruptInputError](err); corrupt || isMismatch && mismatch.Type == reflect.TypeFor[[]byte]() {
		return "base64 (plain text goes in a Secret's stringData or a ConfigMap's data)"
	} else if !isMismatch {
		return "a valid value of its type, such as a quantity or a time"
	}
	switch mismatch.Type.Kind() {
	case reflect.String:
		if n.Kind == yaml.ScalarNode {
			return "a string; put it in quotes"
		}
		return `a string; for YAML inside it, write "|" after the colon`
	case reflect.Bool:
		return "true or false, without quotes"
	case reflect.Slice:
		return "a list"
	case reflect.Struct, reflect.Map:
		return "a mapping of keys to values"
	}
	return "a whole number in range, without quotes"
}

// only refuses other fields than these, and a key that n or a mapping in it repeats.
// Elsewhere they are no concern of a volume, and may belong to a newer Kubernetes.
func (d *decoder) only(n *yaml.Node, name string, fields ...string) {
	d.refuseRepeats(n)
	for e := range Entries(n) {
		if slices.Contains(fields, e.Name) {
			d.refuseRepeats(e.Value)
		} else {
			// The key is not shown, as it can be part of a value that lost its indentation.
			d.fail(e.Key, "%s has no such field%s", name, spec.Suggest(e.Name, slices.Values(fields)))
		}
	}
}

func (d *decoder) refuseRepeats(n *yaml.Node) {
	first := map[string]int{}
	for e := range Entries(n) {
		if line, ok := first[e.Name]; ok {
			d.fail(e.Key, "%q is already set on line %d", e.Name, line)
		} else if e.In == yamlnode.Resolve(n) {
			first[e.Name] = e.Key.Line
		}
	}
}
