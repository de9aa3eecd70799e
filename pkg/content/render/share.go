package render

import (
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"reflect"
	"slices"
	"strings"
)

// ShareKey is a digest of all that a render knows about its pod.
type ShareKey [sha256.Size]byte

// ShareKey lets pods share a render. Plans of one Spec with equal keys give the
// same result for the same Inputs.Objects and Inputs.Running.
//
// That holds by construction. A render cannot see the Binding, only the facts
// that the key covers, and a plan with a key is given no other input. A plan that
// needs one, such as the pod's labels, has no key.
func (p *Plan) ShareKey() (key ShareKey, ok bool) { return p.key, p.shareable }

func keyOf(f facts) (ShareKey, bool) {
	d := digest{Hash: sha256.New()}
	d.add(reflect.ValueOf(f))
	return ShareKey(d.Sum(nil)), !d.opaque
}

// digest hashes a value without knowing its type, so that no field can be left
// out. JSON and gob would skip unexported ones.
type digest struct {
	hash.Hash
	// opaque is set by a value that cannot be compared, such as a function.
	opaque  bool
	scratch []byte
}

func (d *digest) add(v reflect.Value) {
	switch kind := v.Kind(); {
	case v.IsZero():
		d.write(0, "")
	case kind == reflect.Bool:
		d.write(1, "")
	case v.CanInt():
		d.write(v.Int(), "")
	case kind == reflect.String:
		d.write(int64(v.Len()), v.String())
	case kind == reflect.Pointer:
		d.write(1, "")
		d.add(v.Elem())
	case kind == reflect.Struct:
		d.write(1, "")
		for _, field := range v.Fields() {
			d.add(field)
		}
	case kind == reflect.Slice:
		d.write(1+int64(v.Len()), "")
		for i := range v.Len() {
			d.add(v.Index(i))
		}
	case kind == reflect.Map && v.Type().Key().Kind() == reflect.String:
		d.write(1+int64(v.Len()), "")
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		for _, key := range keys {
			d.add(key)
			d.add(v.MapIndex(key))
		}
	default:
		d.opaque = true
	}
}

func (d *digest) write(n int64, text string) {
	d.scratch = append(binary.AppendVarint(d.scratch[:0], n), text...)
	d.Write(d.scratch)
}
