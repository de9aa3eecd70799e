package manifest

import (
	"fmt"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// Resolve returns the node that an alias stands for, and any other node itself.
func Resolve(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// Entry is a key of a mapping, with its value as written.
type Entry struct {
	// Name is the key as the API server receives it.
	Name       string
	Key, Value *yaml.Node
	// Merged says that the entry comes from another mapping, through "<<".
	Merged bool
}

// Entries lists a mapping, and nothing for any other node. Where a name repeats,
// the last entry counts.
func Entries(n *yaml.Node) []Entry {
	if n = Resolve(n); n == nil || n.Kind != yaml.MappingNode {
		return nil
	}
	var merged []Entry
	own := make([]Entry, 0, len(n.Content)/2)
	for i := 0; i+1 < len(n.Content); i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		if key.Tag != "!!merge" {
			own = append(own, Entry{Name: keyName(key), Key: key, Value: value})
			continue
		}
		bases := []*yaml.Node{value}
		if list := Resolve(value); list.Kind == yaml.SequenceNode {
			bases = list.Content
		}
		for j := len(bases) - 1; j >= 0; j-- {
			for _, e := range Entries(bases[j]) {
				e.Merged = true
				merged = append(merged, e)
			}
		}
	}
	if merged == nil {
		return own
	}
	return append(merged, own...)
}

// Find returns the entry of that name. Its nodes are nil if there is none.
func Find(n *yaml.Node, name string) Entry {
	var found Entry
	for _, e := range Entries(n) {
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
	return Resolve(n)
}

// Scalar returns a string, bool, number or nil as kubectl reads it: by YAML 1.1,
// where a bare yes is true and 0400 is 256, but with dates left as text.
func Scalar(n *yaml.Node) any {
	if n = Resolve(n); n == nil || n.Kind != yaml.ScalarNode {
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
func IsNull(n *yaml.Node) bool { return Resolve(n).Kind == yaml.ScalarNode && Scalar(n) == nil }
