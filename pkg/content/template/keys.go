package template

import "crypto/sha256"

// keySet is the keys of a mapping in which some key holds a placeholder.
type keySet struct {
	fixed    map[string]bool
	variable []variableKey
}

type variableKey struct {
	scalar
	// check refuses a name that would not be read as this key. It may be nil. Its
	// error is a predicate for the variable.
	check func(name []byte) error
}

// addKeys has the keys of one mapping checked, if they depend on values.
func (k *skeleton) addKeys(fixed []string, variable []variableKey) {
	if len(variable) == 0 {
		return
	}
	set := keySet{fixed: make(map[string]bool, len(fixed)), variable: variable}
	for _, key := range fixed {
		set.fixed[key] = true
	}
	k.keySets = append(k.keySets, set)
}

// checkKeys refuses values that would make one key hide another, or cease to be a key.
func (r *run) checkKeys(set keySet) error {
	seen := make(map[[sha256.Size]byte]bool, len(set.variable))
	for _, key := range set.variable {
		name, err := r.scratch(func(w *writer) {
			for i, p := range key.holes {
				w.text(key.meant[i])
				w.bytes(r.values[p.expression])
			}
			w.text(key.meant[len(key.holes)])
		})
		if err != nil {
			return err
		}
		digest := sha256.Sum256(name) // A copy would be memory that nobody approved.
		if set.fixed[string(name)] || seen[digest] {
			return r.refuse(key.holes[0], "makes this key equal to another key of the same mapping; change the value or the key")
		}
		seen[digest] = true
		if key.check == nil {
			continue
		}
		if err := key.check(name); err != nil {
			return r.refuse(key.holes[0], err.Error())
		}
	}
	return nil
}
