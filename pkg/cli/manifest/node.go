package manifest

import (
	"fmt"
	"iter"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/keymount/keymount/pkg/content/yamlnode"
)

// Entry is a key of a mapping, with its value as written.
type Entry struct {
	yamlnode.Entry
	// Name is the key as the API server receives it.
	Name string
}

// Entries visits a mapping, and nothing for any other node. Where a name repeats,
// the last entry counts.
func Entries(n *yaml.Node) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for e := range yamlnode.Entries(n) {
			if !yield(Entry{e, keyName(e.Key)}) {
				return
			}
		}
	}
}

// Find returns the entry of that name. Its nodes are nil if there is none.
func Find(n *yaml.Node, name string) Entry {
	var found Entry
	for e := range Entries(n) {
		if e.Name == name {
			found = e
		}
	}
	return found
}

// Lookup follows a path of keys. It returns nil where that leads nowhere.
func Lookup(n *yaml.Node, path ...string) *yaml.Node {
	for _, name := range path {
		n = Find(n, name).Value
	}
	return yamlnode.Resolve(n)
}

// items returns the entries of a list, and nothing for any other node.
func items(n *yaml.Node) []*yaml.Node {
	if n == nil || n.Kind != yaml.SequenceNode {
		return nil
	}
	return n.Content
}

// Scalar returns a string, bool, number or nil as kubectl reads it: by YAML 1.1,
// where a bare yes is true and 0400 is 256, but with dates left as text.
func Scalar(n *yaml.Node) any {
	if n = yamlnode.Resolve(n); n == nil || n.Kind != yaml.ScalarNode {
		return nil
	}
	if n.Style == 0 {
		switch n.Value {
		case "y", "Y", "yes", "Yes", "YES", "on", "On", "ON":
			return true
		case "n", "N", "no", "No", "NO", "off", "Off", "OFF":
			return false
		}
	}
	var value any
	if tag := n.ShortTag(); tag == "!!str" || tag == "!!timestamp" || n.Decode(&value) != nil {
		return n.Value
	}
	return value
}

func text(n *yaml.Node) string {
	s, _ := Scalar(n).(string)
	return s
}

func keyName(n *yaml.Node) string {
	if n.Tag == "!!str" && len(n.Value) > len("off") { // Nearly every key, without an allocation.
		return n.Value
	}
	switch key := Scalar(n).(type) {
	case string:
		return key
	case float64:
		return strconv.FormatFloat(key, 'g', -1, 32)
	default:
		return fmt.Sprint(key)
	}
}

// IsNull reports whether a node is null, which the API server takes as unset.
func IsNull(n *yaml.Node) bool {
	return yamlnode.Resolve(n).Kind == yaml.ScalarNode && Scalar(n) == nil
}
