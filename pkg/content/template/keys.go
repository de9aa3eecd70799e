package template

import "crypto/sha256"

// maxYAMLKeyBytes is how far a YAML parser looks for the colon after a key.
const maxYAMLKeyBytes = 1024

// keySet is the keys of a mapping in which some key holds a placeholder.
type keySet struct {
	fixed    map[string]bool
	variable []variableKey
}

type variableKey struct {
	*scalar
	// overhead is the length of the tag, anchor and blanks around a YAML key.
	overhead int
}

func newKeySet(fixed []string, variable []variableKey) keySet {
	set := keySet{fixed: make(map[string]bool, len(fixed)), variable: variable}
	for _, key := range fixed {
		set.fixed[key] = true
	}
	return set
}

// checkKeys refuses values that would make one key hide another, or cease to be a key.
func (t *Template) checkKeys(set keySet, vals values, m *meter) error {
	seen := make(map[[sha256.Size]byte]bool, len(set.variable))
	for _, key := range set.variable {
		name, err := m.scratch(func(w *writer) { key.writeMeaning(w, vals, (*writer).bytes) })
		if err != nil {
			return err
		}
		digest := sha256.Sum256(name) // A copy would be memory that nobody approved.
		if set.fixed[string(name)] || seen[digest] {
			return t.refuse(key.holes[0], "makes this key equal to another key of the same mapping; change the value or the key")
		}
		seen[digest] = true

		var spelt writer
		key.write(&spelt, vals)
		if t.syntax == YAML && spelt.size+key.overhead > maxYAMLKeyBytes {
			return t.refuse(key.holes[0], "makes this key longer than the 1024 bytes that YAML allows; use it as a value instead")
		}
	}
	return nil
}
